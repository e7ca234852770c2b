#![no_main]

use notafter_formats::{kubeconfig, tenant_kubeconfig};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    if let Ok(access) = tenant_kubeconfig::check(file) {
        let current = kubeconfig::current(file).unwrap();
        let cluster = current.cluster.unwrap();
        assert!(current.user.get("exec").is_none_or(|exec| !exec.is_object()));
        assert!(kubeconfig::text(&current.user, "tokenFile").is_none());
        assert!(kubeconfig::text(&cluster, "proxy-url").is_none());
        assert_eq!(access.server.scheme_str(), Some("https"));
    }
});
