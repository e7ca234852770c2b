#![no_main]

use notafter_fuzz::{kubeconfig, tenant};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    // It never runs and has no network, so a client that tried to dial would panic.
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let _inside = runtime.enter();
    if tenant::kubeconfig::client(file).is_ok() {
        let current = kubeconfig::current(file).unwrap();
        let cluster = current.cluster.unwrap();
        assert!(current.user.get("exec").is_none_or(|exec| !exec.is_object()));
        assert!(kubeconfig::text(&current.user, "tokenFile").is_none());
        assert!(kubeconfig::text(&cluster, "proxy-url").is_none());
        assert!(
            kubeconfig::text(&cluster, "server").unwrap().to_lowercase().starts_with("https://")
        );
    }
});
