use notafter_model::operations::EndReason;

use super::{
    configuration::Configuration,
    sealed::{Party, seal},
};

const FILE: &str = "\
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
  - resources: [events]
    providers: [{identity: {}}, {aescbc: {keys: [{name: unused, secret: AAAA}]}}]
  - resources: [secrets, '*.apps']
    providers:
      - aescbc: {keys: [{name: '1', secret: '1234'}, {name: 'no', secret: BBBB}]}
      - identity: {}
  - resources: ['*.']
    providers: [{secretbox: {keys: [{name: '1', secret: CCCC}]}}]
";

fn parse(text: &str) -> Configuration {
    Configuration::parse("file", text).unwrap()
}

fn with_new_key(text: &str) -> Configuration {
    let mut configuration = parse(text);
    configuration.add_second("new", vec!["swordfish".into(), "mackerel".into()]).unwrap();
    configuration
}

fn names(configuration: &Configuration) -> Vec<String> {
    let written = parse(&configuration.to_yaml().unwrap());
    written.groups.iter().map(|group| group.describe().key_names.join(" ")).collect()
}

#[test]
fn each_edit_can_be_repeated_and_leaves_the_other_entries_alone() {
    let mut configuration = with_new_key(&with_new_key(FILE).to_yaml().unwrap());
    assert_eq!(names(&configuration), ["1 new no", "1 new"]);
    assert!(configuration.prefixes_of_others("new").is_err());
    for _ in 0..2 {
        configuration.make_first("new").unwrap();
        assert_eq!(names(&configuration), ["new 1 no", "new 1"]);
    }
    assert_eq!(
        configuration.prefixes_of_others("new").unwrap(),
        ["k8s:enc:aescbc:v1:1:", "k8s:enc:aescbc:v1:no:", "k8s:enc:secretbox:v1:1:"]
    );
    assert!(configuration.keep_only("absent").is_err());
    configuration.keep_only("new").unwrap();
    assert_eq!(names(&configuration), ["new", "new"]);
    let text = configuration.to_yaml().unwrap();
    assert!(text.contains("unused") && text.matches("identity").count() == 2);
}

#[test]
fn wildcards_name_what_is_rewritten() {
    let configuration = parse(FILE);
    assert!(configuration.encrypts("apps", "deployments") && configuration.encrypts("", "pods"));
    assert!(!configuration.encrypts("batch", "jobs") && !configuration.encrypts("x", "secrets"));
}

#[test]
fn a_refusal_gives_its_reason_and_no_key() {
    let with_providers =
        |list: &str| format!("resources: [{{resources: [secrets], providers: [{list}]}}]");
    let keyed = "{aescbc: {keys: [{name: a, secret: swordfish}]}}";
    for (text, reason) in [
        (with_providers(&format!("{keyed}, {{kms: {{name: vault}}}}")), EndReason::KmsProvider),
        (with_providers(&format!("{{identity: {{}}}}, {keyed}")), EndReason::NotEncrypted),
        (with_providers("{aescbc: {keys: [swordfish]}}"), EndReason::NodeNotReady),
        ("secret: swordfish: ]".into(), EndReason::NodeNotReady),
    ] {
        let refusal = Configuration::parse("file", &text).err().unwrap();
        assert_eq!(refusal.reason, reason);
        assert!(!refusal.detail.contains("swordfish"));
    }
}

#[test]
fn a_parcel_opens_only_for_its_recipient_and_only_with_the_old_keys() {
    let recipient = Party::new().unwrap();
    let parcel = seal(&with_new_key(FILE), "new", &recipient.public_key().unwrap()).unwrap();
    assert_eq!(recipient.open(&parcel, &parse(FILE), "new").unwrap(), ["swordfish", "mackerel"]);

    // As a controller would be that had offered a public key of its own.
    let without_old_keys = parse(&FILE.replace("1234", "guess"));
    assert!(recipient.open(&parcel, &without_old_keys, "new").is_err());
    assert!(Party::new().unwrap().open(&parcel, &parse(FILE), "new").is_err());
    assert!(recipient.open(&parcel, &parse(FILE), "another").is_err());
}
