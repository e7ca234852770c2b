use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy, duplex, split},
    time::Instant,
};

use super::*;

const ITSELF: Wanted = Wanted { destination: Destination::Itself, through: None };

/// Echoes for the agent itself, and refuses the rest by saying what it was asked.
fn echoing() -> Connector {
    Arc::new(|wanted| {
        let (near, far) = duplex(1024);
        let (mut from, mut to) = split(far);
        tokio::spawn(async move { copy(&mut from, &mut to).await });
        let answer = match wanted {
            ITSELF => Ok(Box::new(near) as BoxStream),
            other => Err(Unopened::Refused(format!("{other:?}"))),
        };
        async { answer }.boxed()
    })
}

async fn linked() -> Link {
    let (near, far) = duplex(16 << 10);
    tokio::spawn(carry(Box::new(far), echoing(), 8));
    Link::over(Box::new(near)).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_connection_carries_more_than_its_window_and_ends_when_the_link_is_cut() {
    let link = linked().await;
    let (mut from, mut to) = split(link.open(&ITSELF).await.unwrap());
    let sent: Vec<u8> = (0..LINK_WINDOW_BYTES * 2).map(|index| (index % 251) as u8).collect();
    let mut echoed = vec![0; sent.len()];
    tokio::try_join!(to.write_all(&sent), from.read_exact(&mut echoed)).unwrap();
    assert!(echoed == sent);

    link.cut();
    assert!(from.read_u8().await.is_err());
    assert_eq!(link.open(&ITSELF).await.err(), Some(Unopened::LinkDown));
}

#[tokio::test(start_paused = true)]
async fn each_destination_arrives_as_it_was_sent() {
    let link = linked().await;
    let agent = Destination::Agent("[fd12::7]:15005".parse().unwrap());
    for destination in [Destination::ApiServer, agent] {
        let wanted = Wanted { destination, through: Some(EnrolmentId([7; 16])) };
        let refusal = Unopened::Refused(format!("{wanted:?}"));
        assert_eq!(link.open(&wanted).await.err(), Some(refusal));
    }
}

#[tokio::test(start_paused = true)]
async fn either_end_gives_up_a_silent_peer_and_keeps_an_idle_one() {
    let began = Instant::now();
    let [(near, _silent), (far, mut frozen)] = [(); 2].map(|()| duplex(16 << 10));
    // A client's preface, with its empty settings.
    frozen.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").await.unwrap();
    let (idle, unanswered) = (linked().await, Link::over(Box::new(near)).await.unwrap());
    let _ = tokio::join!(unanswered.ended(), carry(Box::new(far), echoing(), 8));
    assert!(began.elapsed() < Duration::from_secs(20), "{:?}", began.elapsed());
    tokio::time::sleep(Duration::from_secs(600)).await;
    assert!(idle.open(&ITSELF).await.is_ok());
}
