use super::*;

fn with_query(query: &str) -> Result<DatabaseAddress, BadUrl> {
    format!("postgres://u:hunter2@db/d?{query}").parse()
}

fn refusal(url: &str) -> String {
    let message = url.parse::<DatabaseAddress>().err().expect(url).to_string();
    assert!(!message.contains("hunter"), "{message}");
    message
}

#[test]
fn what_the_driver_honours_or_asks_for_nothing_is_accepted() {
    for query in [
        "",
        "sslmode=verify-full&sslrootcert=/ca.crt&sslcert=/c&sslkey=/k",
        "ssl-mode=disable&ssl-ca=/unused.crt",
        "host=/run/a,b&port=5433&hostaddr=::1&dbname=a&user=b&password=c%26d",
        "options=-c%20search_path%3Da&options[work_mem]=8MB&statement-cache-capacity=0",
        "channel_binding=disable&channel_binding=prefer&target_session_attrs=any",
        "gssencmode=disable&connect_timeout=0",
        "sslpassword=&channel_binding=&sslrootcert=&fallback_application_name=a",
    ] {
        let address = with_query(query).expect(query);
        assert_eq!((address.target, address.warnings()), (Target::Any, &[][..]), "{query}");
    }
    for url in ["postgresql://u:a,b@[::1]:5432/c,d", "postgres:///d", "postgres://%2Frun/d"] {
        assert!(url.parse::<DatabaseAddress>().is_ok(), "{url}");
    }
    let options = with_query("options=-c+a%3Db%20c&dbname=x%26y").unwrap().options;
    assert_eq!((options.get_options(), options.get_database()), (Some("-c a=b c"), Some("x&y")));
}

#[test]
fn what_the_driver_would_ignore_is_honoured_or_named() {
    assert_eq!(with_query("target_session_attrs=primary").unwrap().target, Target::Primary);
    assert_eq!(with_query("connect_timeout=20").unwrap().connect_timeout.as_secs(), 20);
    let ssl_mode = |query| with_query(query).unwrap().options.get_ssl_mode();
    assert!(matches!(ssl_mode("sslmode=require&sslrootcert=/ca.crt"), PgSslMode::VerifyCa));
    assert!(matches!(ssl_mode("sslrootcert=system"), PgSslMode::VerifyFull));

    for parameter in [
        "channel_binding=require",
        "target_session_attrs=standby",
        "gssencmode=require",
        "require_auth=scram-sha-256",
        "ssl_min_protocol_version=TLSv1.3",
        "sslcrl=/a.crl",
        "sslmode=hunter2",
        "port=hunter2",
        "connect_timeout=soon",
    ] {
        let (name, _) = parameter.split_once('=').unwrap();
        let message = refusal(&format!("postgres://u:hunter2@db/d?{parameter}"));
        assert!(message.contains(name), "{message}");
    }
}

#[test]
fn what_guards_nothing_still_connects_with_a_warning() {
    for parameter in [
        "application_name=a",
        "keepalives_idle=30",
        "sslpassword=hunter2",
        "pgbouncer=true",
        "sslrootcert=/ca.crt",
    ] {
        let (name, _) = parameter.split_once('=').unwrap();
        let warnings = with_query(parameter).unwrap().warnings.concat();
        assert!(warnings.contains(name) && !warnings.contains("hunter2"), "{warnings}");
    }
}

#[test]
fn a_list_of_hosts_is_refused_as_one() {
    for url in [
        "postgres://u:hunter2@a,b/d",
        "postgres://u:hunter2@a:5432,b:5433/d",
        "postgres://[::1],[::2]",
        "postgres:///d?host=a,b",
        "postgres:///d?host=/run/a,/run/b",
        "postgres://a/d?port=1,2",
    ] {
        assert!(refusal(url).contains("a list of hosts"), "{url}");
    }
}

#[test]
fn a_password_that_lacks_its_escapes_is_never_shown() {
    assert!(refusal("postgres://u:a,hunter2/@db/d").contains("percent-encoded"));
    for url in ["postgres://u:1?hunter=2@db/d", "postgres://db/d?password=a&hunter=2"] {
        let warnings = url.parse::<DatabaseAddress>().unwrap().warnings.concat();
        assert!(warnings.contains("percent-encoded") && !warnings.contains("hunter"), "{url}");
    }
    for url in [
        "postgres://u:hunter2@h/d",
        "postgres://h/d?password=hunter2",
        "postgres://u:1/hunter2@h/d",
        "postgres://u:a@hunter2/@h",
    ] {
        let printed = without_secrets(url);
        assert!(printed.contains("hidden") && !printed.contains("hunter2"), "{printed}");
    }
}
