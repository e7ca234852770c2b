use base64::{Engine, engine::general_purpose::STANDARD};
use notafter_formats::pem::{self, X509};
use notafter_testbed::{
    process::{Run, command},
    read, temp_dir,
};

use super::{copies, held::is_verified_root};
use crate::steps::signing::{SigningKey, to_pem};

/// Past 2049, so that the date changes its form.
const NEW_DATE: i64 = 3_000_000_000;

/// A CA by openssl, and a leaf that names it by its key identifier, its name and its serial number.
fn authority(new_key: &str) -> (tempfile::TempDir, X509, X509) {
    let dir = temp_dir();
    let script = format!(
        "openssl req -x509 -newkey {new_key} -noenc -keyout ca.key -out ca.crt -days 1 \
             -subj /OU=a/OU=b/CN=ca+O=c -multivalue-rdn -addext nameConstraints=permitted\\;DNS:example
         openssl req -x509 -newkey ed25519 -noenc -keyout leaf.key -out leaf.crt -days 30 -subj /CN=leaf \
             -CA ca.crt -CAkey ca.key -addext authorityKeyIdentifier=keyid,issuer:always
         openssl pkey -in ca.key -traditional -out old.key 2>/dev/null && mv old.key ca.key || true"
    );
    command("sh").args(["-ec", &script]).current_dir(dir.path()).run().exits(0);
    let old = pem::certificates(read(dir.path().join("ca.crt")).as_bytes()).unwrap().remove(0);
    let key = SigningKey::from_pem(read(dir.path().join("ca.key")).as_bytes()).unwrap();
    let new = key.extend(&old, NEW_DATE).unwrap();
    (dir, old, new)
}

#[test]
fn only_the_date_changes_and_what_was_signed_outlives_the_old_one() {
    for new_key in [
        "rsa:2048",
        "rsa:2048 -sha1",
        "ec -pkeyopt ec_paramgen_curve:P-256",
        "ec -pkeyopt ec_paramgen_curve:P-384",
        "ed25519",
    ] {
        let (dir, old, new) = authority(new_key);
        assert!(is_verified_root(&new), "{new_key}");
        assert_eq!((new.summary.not_after, new.not_before), (NEW_DATE, old.not_before));
        std::fs::write(dir.path().join("new.crt"), to_pem(&new)).unwrap();
        let openssl = |words: &str| command("openssl").words(words).current_dir(dir.path()).run();
        let fields = |file| {
            openssl(&format!(
                "x509 -in {file} -noout -text -certopt no_validity,no_signame,no_sigdump"
            ))
            .ok()
        };
        assert_eq!(fields("new.crt"), fields("ca.crt"));

        let next_week = old.not_before + 7 * 86_400;
        let verify = |ca| {
            openssl(&format!("verify -check_ss_sig -attime {next_week} -CAfile {ca} leaf.crt"))
        };
        verify("ca.crt").says("expired");
        verify("new.crt").exits(0);
    }
}

#[test]
fn a_copy_is_replaced_wherever_it_is_and_nothing_around_it() {
    let (_, old, new) = authority("ed25519");
    let (_, stranger, _) = authority("ed25519");
    let bundle = |ca: &X509| format!("# ours\r\n{}\r\n{}\n", to_pem(ca), to_pem(&stranger));
    let kubeconfig = |ca: &X509| {
        let data = STANDARD.encode(bundle(ca));
        format!(
            "# mine\nclusters:\n- {{name: '', cluster: {{certificate-authority-data: \"{data}\"}}}}\n"
        )
    };
    let (only_old, only_new) = (std::slice::from_ref(&old), std::slice::from_ref(&new));
    for file in [&bundle as &dyn Fn(&X509) -> String, &kubeconfig] {
        assert_eq!(copies::find(&file(&old)).len(), 2);
        assert_eq!(copies::replace(&file(&old), only_new).unwrap(), file(&new));
        assert_eq!(copies::replace(&file(&new), only_old).unwrap(), file(&new));
    }
    let with_crlf = to_pem(&old).replace('\n', "\r\n");
    assert_eq!(copies::replace(&with_crlf, only_new).unwrap(), to_pem(&new));
}
