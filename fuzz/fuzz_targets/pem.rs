#![no_main]

use base64::{Engine, engine::general_purpose::STANDARD};
use notafter_formats::pem::first_to_expire;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let _ = first_to_expire(file);
    let key = format!("PRIVATE KEY-----{}-----END ", STANDARD.encode(file));
    let _ = notafter_formats::key::public_half(key.as_bytes());
    // Base64 hides the DER from the fuzzer, so the same bytes are tried as DER too.
    let block = format!(
        "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
        STANDARD.encode(file)
    );
    let from_windows = format!("\u{feff}{}", block.replace('\n', "\r\n"));
    assert_eq!(first_to_expire(block.as_bytes()), first_to_expire(from_windows.as_bytes()));
});
