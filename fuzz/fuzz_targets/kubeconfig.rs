#![no_main]

use notafter_formats::{kubeconfig, pem};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    match kubeconfig::current(file) {
        Ok(current) => {
            let data = kubeconfig::text(&current.user, "client-certificate-data");
            let _ = data.and_then(pem::decode_base64).map(|bundle| pem::first_to_expire(&bundle));
        }
        // An error goes to the log, so it must be one short line.
        Err(why) => assert!(why.len() < 2000 && !why.contains(char::is_control), "{why:?}"),
    }
});
