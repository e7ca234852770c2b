use super::*;

/// A credential's line in the manual.
fn manual_line(credential: Credential) -> String {
    let row = credential.row();
    let ca_label = |authority| {
        let is_its_ca = |ca: &&Credential| ca.row().usage == Usage::Ca(authority);
        format!("`{}`", Credential::ALL.iter().find(is_its_ca).unwrap())
    };
    let signer = match row.usage {
        Usage::Client(authority) | Usage::Serving(authority) => ca_label(authority),
        Usage::Ca(_) | Usage::CaCopy | Usage::Unverified => String::new(),
    };
    let renewal = match row.renewal {
        RenewedBy::Kubelet => "itself",
        RenewedBy::Kubeadm(_) => "kubeadm",
        RenewedBy::Restart => "a restart",
        RenewedBy::Owner => "its owner",
    };
    let mut places: Vec<_> = row.sources.iter().map(describe).collect();
    let mut seen = std::collections::HashSet::new();
    places.retain(|place| seen.insert(place.clone()));
    let user = row.user.map_or("", Program::as_str);
    format!("| `{credential}` | {user} | {signer} | {renewal} | {} |", places.join("<br>"))
}

fn describe(source: &Source) -> String {
    match &source.place {
        Place::Flag { certificate: flag, .. }
        | Place::KubeconfigFlag(flag)
        | Place::PairsFlag(flag) => format!("`{} --{flag}`", source.program),
        Place::KubeletSettings => "The kubelet's settings".to_owned(),
        Place::HostEtcd(file) => format!("kubespray: `{file}`"),
        Place::File { layouts, path, .. } => {
            let layouts: Vec<_> = layouts.iter().map(|layout| layout.as_str()).collect();
            format!("{}: `{path}`", layouts.join(", "))
        }
    }
}

#[test]
fn the_manual_has_exactly_the_catalogs_rows() {
    let manual = include_str!("../../../../../docs/nodes.md");
    let from_header = manual.lines().skip_while(|line| !line.starts_with("| Credential | Used by"));
    let documented: Vec<_> = from_header.skip(2).take_while(|line| !line.is_empty()).collect();
    let expected: Vec<_> = Credential::ALL.iter().copied().map(manual_line).collect();
    assert!(documented == expected, "docs/nodes.md should have:\n{}\n", expected.join("\n"));
}

#[test]
fn each_label_names_its_own_row() {
    for credential in Credential::ALL {
        assert_eq!(credential.to_string().parse(), Ok(*credential));
    }
    assert_eq!(" Admin ".parse(), Ok(Credential::ADMIN));
    assert!("root".parse::<Credential>().unwrap_err().to_string().contains("kubelet-client"));
}

#[test]
fn a_default_path_follows_the_layout() {
    let path = |layout| Credential::named("agent-controller").default_path(layout);
    assert_eq!(
        path(Layout::Rke2).unwrap(),
        "/var/lib/rancher/rke2/agent/client-rke2-controller.crt"
    );
    assert_eq!(path(Layout::Kubeadm), None);
}
