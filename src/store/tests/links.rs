//! Many agents' links, stored at once.

use notafter_model::{
    credentials::Role,
    enrolment::ids::{EnrolmentId, KeyHash},
    names::Address,
};
use notafter_testbed::postgres::Postgres;

use super::{OPERATOR, Replica, node_spec, prod};
use crate::store::links::Claim;

#[tokio::test]
async fn each_claim_of_a_batch_gets_its_own_answer() {
    let postgres = Postgres::new(false);
    let (replica, _) = Replica::with_a_node(&postgres).await;
    for number in 1..=3 {
        let name = format!("worker-{number}");
        let node = node_spec(&name, Role::Worker);
        replica.store.fleet.add_node(OPERATOR, &prod(), &node).await.unwrap();
        postgres.sql(&format!(
            "UPDATE nodes SET enrolment_id = '{}', key_hash = '{}', announced_address = '{}',
                 enrolled_control_plane = false, enrolled_until = now() + interval '1 hour'
             WHERE name = '{name}'",
            EnrolmentId([number; 16]),
            KeyHash([number; 32]),
            Address::dial_out()
        ));
    }
    postgres.sql("UPDATE nodes SET revoked_at = now() WHERE name = 'worker-3'");

    let (twice, once, revoked, unknown) = (1, 2, 3, 9);
    let claims = [(twice, 1), (unknown, 2), (once, 3), (revoked, 4), (twice, 5)];
    let claims = claims.map(|(key, port)| Claim {
        key: KeyHash([key; 32]),
        relays: key == once,
        holder: ([127, 0, 0, 1], port).into(),
    });
    let opened = replica.store.links.open(&claims).await.unwrap();
    let enrolments = opened.iter().map(|link| link.as_ref().map(|link| link.enrolment.0[0]));
    assert_eq!(Vec::from_iter(enrolments), [None, None, Some(once), None, Some(twice)]);
    let stored = "SELECT string_agg(holder || ' ' || relays, ', ' ORDER BY node_id) FROM links";
    assert_eq!(postgres.sql(stored), "127.0.0.1:5 false, 127.0.0.1:3 true");
}
