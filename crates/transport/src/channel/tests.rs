use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustls::{AlertDescription, HandshakeKind, NamedGroup};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, DuplexStream};
use tokio_rustls::{TlsAcceptor, server};
use tokio_util::io::InspectWriter;

use super::*;

/// HTTP/2's preface, and the header of the settings that follow it.
const OPENING_BYTES: usize = 24 + 9;

struct Meeting {
    caller: Result<Channel, CallError>,
    server: io::Result<server::TlsStream<DuplexStream>>,
    callers_writes: Arc<AtomicUsize>,
}

/// Calls the controller, and finds a server with this name.
async fn meet(name: &str) -> Meeting {
    let made = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
    let dir = TempDir::new().unwrap();
    std::fs::write(dir.path().join("ca.crt"), made.cert.pem()).unwrap();
    std::fs::write(dir.path().join("tls.crt"), made.cert.pem()).unwrap();
    std::fs::write(dir.path().join("tls.key"), made.signing_key.serialize_pem()).unwrap();
    let material = TlsDir::mutual(dir.path()).unwrap().current();

    let (near, far) = tokio::io::duplex(64 << 10);
    let callers_writes = Arc::new(AtomicUsize::new(0));
    let counter = callers_writes.clone();
    let counted = InspectWriter::new(near, move |_: &[u8]| {
        counter.fetch_add(1, Relaxed);
    });
    let address = "controller:9443".parse().unwrap();
    let (caller, server) = tokio::join!(
        Channel::over(
            Box::new(counted),
            material.client.clone(),
            &address,
            &IdentityRole::Controller
        ),
        TlsAcceptor::from(material.server.clone()).accept(far),
    );
    Meeting { caller, server, callers_writes }
}

#[tokio::test]
async fn our_own_programs_agree_on_x25519_at_the_first_try() {
    let server = meet("controller.notafter.internal").await.server.unwrap();
    let (_, session) = server.get_ref();
    assert_eq!(session.handshake_kind(), Some(HandshakeKind::Full));
    assert_eq!(session.negotiated_key_exchange_group().unwrap().name(), NamedGroup::X25519);
}

#[tokio::test]
async fn the_end_of_the_handshake_goes_out_with_the_first_frames() {
    let meeting = meet("controller.notafter.internal").await;
    meeting.server.unwrap().read_exact(&mut [0; OPENING_BYTES]).await.unwrap();
    assert_eq!(meeting.callers_writes.load(Relaxed), 2);
}

#[tokio::test]
async fn hanging_up_closes_with_no_further_word() {
    let meeting = meet("controller.notafter.internal").await;
    let (channel, mut server) = (meeting.caller.unwrap(), meeting.server.unwrap());
    channel.hang_up();
    let ending = server.read_to_end(&mut Vec::new()).await.unwrap_err();
    assert_eq!(ending.kind(), io::ErrorKind::UnexpectedEof);
    assert_eq!(meeting.callers_writes.load(Relaxed), 2);
}

#[tokio::test]
async fn a_server_that_is_refused_is_told_why() {
    let meeting = meet("viewer.notafter.internal").await;
    assert!(matches!(meeting.caller, Err(CallError::WrongRole(_))));
    let error = meeting.server.unwrap_err();
    let told = rustls::Error::AlertReceived(AlertDescription::BadCertificate);
    assert_eq!(tls::error_in(&error), Some(&told));
}

#[tokio::test]
async fn a_server_that_later_sends_a_damaged_record_is_told_too() {
    let meeting = meet("controller.notafter.internal").await;
    let mut server = meeting.server.unwrap();
    let damaged = [&[23, 3, 3, 0, 32][..], &[0; 32]].concat();
    server.get_mut().0.write_all(&damaged).await.unwrap();
    let error = server.read_to_end(&mut Vec::new()).await.unwrap_err();
    let told = rustls::Error::AlertReceived(AlertDescription::BadRecordMac);
    assert_eq!(tls::error_in(&error), Some(&told));
}
