//! Many agents' links, stored at once.

use std::time::Duration;

use notafter_model::{
    credentials::Role,
    enrolment::ids::{EnrolmentId, KeyHash},
    fleet::spec::ClusterSpec,
    names::{Address, ClusterName},
};
use notafter_testbed::postgres::Postgres;
use sqlx::{Connection, PgConnection};
use tokio::time::{sleep, timeout};

use super::{OPERATOR, Replica, node_spec, prod};
use crate::store::links::{Claim, Retry};

/// Its name, its enrolment and its key are all made of `number`.
async fn add_worker_that_dials_out(
    postgres: &Postgres,
    replica: &Replica,
    cluster: &ClusterName,
    number: u8,
) {
    let name = format!("worker-{number}");
    let node = node_spec(&name, Role::Worker);
    replica.store.fleet.add_node(OPERATOR, cluster, &node).await.unwrap();
    postgres.sql(&format!(
        "UPDATE nodes SET enrolment_id = '{}', key_hash = '{}', announced_address = '{}',
             enrolled_control_plane = false, enrolled_until = now() + interval '1 hour'
         WHERE name = '{name}'",
        EnrolmentId([number; 16]),
        KeyHash([number; 32]),
        Address::dial_out()
    ));
}

#[tokio::test]
async fn each_claim_of_a_batch_gets_its_own_answer() {
    let postgres = Postgres::new(false);
    let (replica, _) = Replica::with_a_node(&postgres).await;
    for number in 1..=3 {
        add_worker_that_dials_out(&postgres, &replica, &prod(), number).await;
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

#[tokio::test]
async fn a_cluster_that_is_being_edited_is_retried_after_the_others() {
    let postgres = Postgres::new(false);
    let (replica, _) = Replica::with_a_node(&postgres).await;
    let (busy, links) = ("busy".parse::<ClusterName>().unwrap(), &replica.store.links);
    replica.store.fleet.add_cluster(OPERATOR, &ClusterSpec::named(busy.clone())).await.unwrap();
    add_worker_that_dials_out(&postgres, &replica, &busy, 1).await;
    add_worker_that_dials_out(&postgres, &replica, &prod(), 2).await;
    let holder = ([127, 0, 0, 1], 1).into();
    let claims = [1, 2].map(|key| Claim { key: KeyHash([key; 32]), relays: false, holder });
    let opened: Vec<_> = links.open(&claims).await.unwrap().into_iter().flatten().collect();
    postgres.sql("UPDATE links SET holder = NULL; UPDATE nodes SET revision = 0");
    let made_due =
        || postgres.sql("SELECT string_agg(name, ' ' ORDER BY name) FROM nodes WHERE revision > 0");

    let mut editor = PgConnection::connect(&postgres.url()).await.unwrap();
    let lock =
        "BEGIN; SELECT FROM cluster_edit_locks edit JOIN clusters c ON c.id = edit.cluster_id
                WHERE c.name = 'busy' FOR UPDATE OF edit";
    sqlx::raw_sql(lock).execute(&mut editor).await.unwrap();
    let edit_until_another_is_due = async {
        while made_due().is_empty() {
            sleep(Duration::from_millis(50)).await;
        }
        assert_eq!(made_due(), "worker-2");
        editor.close().await.unwrap();
    };
    let both =
        async { tokio::join!(links.retry(&opened, Retry::Itself), edit_until_another_is_due) };
    timeout(Duration::from_secs(60), both).await.unwrap().0.unwrap();
    assert_eq!(made_due(), "worker-1 worker-2");
}
