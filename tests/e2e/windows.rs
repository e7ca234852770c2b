//! Maintenance windows and CSR approval as settings of a cluster.

use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use notafter_testbed::{
    controller::Bed,
    each,
    process::{Run, command},
    tree::Tree,
    write,
};
use serde_json::json;

const WEEKEND: &str = "Sat,Sun 02:00-06:00 Europe/Berlin";
const NIGHTS: &str = "Mon-Fri 22:00-04:00 America/New_York";

#[test]
fn the_settings_survive_export_and_whatever_a_released_version_does_to_the_cluster() {
    let bed = Bed::new();
    let controller = bed.controller("");
    let settings = || {
        let shown = controller.json("cluster show prod");
        json!([shown["csrApproval"], shown["windows"]])
    };
    let mut add = controller.client("cluster add prod --csr approve");
    add.args(["--window", "sun,sat 2:00-06:00 europe/berlin", "--window", NIGHTS]).run().ok();
    let given = json!([true, [WEEKEND, NIGHTS]]);
    assert_eq!(settings(), given);
    controller.cli("cluster show prod").says(WEEKEND).says("approving");
    controller.cli("audit list prod").says("csrApproval=true").says(NIGHTS);
    let mut mistaken = controller.client("cluster set prod --window");
    mistaken.arg("Sat 02:00-06:00 Berlin").run().exits(2).says("not an IANA time zone");
    controller.cli("cluster set prod --renewal automatic --dry-run").exits(2).says("alone");

    // All that a 0.1.0 client can send.
    let tls = bed.at("pki/operator");
    let spec = json!({"name": "prod", "csr": true, "renewal": "RENEWAL_MODE_AUTOMATIC"});
    for (method, request) in [
        ("SetCluster", json!({"cluster": spec})),
        ("Apply", json!({"clusters": [{"cluster": spec}], "last": true})),
    ] {
        let identity = format!("-cacert {tls}/ca.crt -cert {tls}/tls.crt -key {tls}/tls.key");
        let mut call = command("grpcurl");
        call.words(&identity).words("-servername controller.notafter.internal -d @");
        call.args([&controller.api, &format!("notafter.v1.Fleet/{method}")]);
        call.feed(&request.to_string()).ok();
        assert_eq!(settings(), given, "{method}");
    }

    let exported = write(bed.at("exported.yaml"), controller.cli("export").ok());
    controller.cli(&format!("diff -f {exported}")).exits(0);
    let bare = write(bed.at("bare.yaml"), "clusters: [{name: prod, csr: true}]");
    let dry_run = controller.cli(&format!("apply --dry-run -f {bare}"));
    dry_run.says(&format!("windows {WEEKEND}; {NIGHTS} -> (none), csr approve -> true"));
    assert_eq!(settings(), given);
    controller.cli(&format!("apply -f {bare}")).ok();
    assert_eq!(settings(), json!([false, null]));
    controller.cli(&format!("apply -f {exported}")).ok();
    assert_eq!(settings(), given);

    // As a 0.1.0 replica stores `--csr off`, and then `--csr on`.
    bed.postgres
        .sql("UPDATE clusters SET csr_enabled = false; UPDATE clusters SET csr_enabled = true");
    assert_eq!(settings(), json!([false, [WEEKEND, NIGHTS]]));
    controller.client("cluster set prod --window").arg("").run().ok();
    assert_eq!(settings(), json!([false, null]));
}

#[test]
fn status_warns_of_a_certificate_that_will_not_last_until_the_next_window() {
    let (bed, tree) = (Bed::new(), Tree::new("48h"));
    let controller = bed.controller("certRenewal.controllerEnabled=true");
    let agent = bed.agent("prod", &tree, "");
    controller.add("prod/cp-1", &agent.address);
    let warns_with_a_window_in = |days: i64| {
        let then = Timestamp::now() + SignedDuration::from_hours(24 * days);
        let window = then.to_zoned(TimeZone::UTC).strftime("%a 00:00-24:00 UTC").to_string();
        controller.client("cluster set prod --renewal automatic --window").arg(window).run().ok();
        let kinds = each(&controller.json("status")["problems"], "/kind");
        kinds.contains(&"expires_before_window".into())
    };
    assert!(!warns_with_a_window_in(1));
    assert!(warns_with_a_window_in(4));
    controller.cli("status").exits(1).says("before the next maintenance window opens in");
    assert_eq!(controller.metrics().after("certificate_expires_before_window prod cp-1").len(), 1);
}
