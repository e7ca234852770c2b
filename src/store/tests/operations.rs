//! Operations as rows, and the one lock that a replica of 0.1.0 shares with us.

use notafter_actors::{fact::Fact, ports::Store as _};
use notafter_model::{
    operations::{
        Action, Component, Gate, Next, OperationKind, Progress, Request, Step, StepState,
    },
    time::Timestamp,
};
use notafter_testbed::{checkout, postgres::Postgres, read};
use serde_json::{Value, json};

use super::{Error, OPERATOR, Replica, prod};

const EXPIRES_AT: Timestamp = Timestamp::from_micros(1_798_212_432_964_658);

/// As 0.1.0 writes it: a rescue whose second step is under way, after a cycle that failed.
fn running_rescue() -> Value {
    let request = |id: &str, rescue: bool| json!({"id": id, "force": true, "rescue": rescue, "scheduled": !rescue, "traceparent": null});
    let step =
        |action: &str| json!({"node": "cp-1", "action": action, "address": "localhost:15005"});
    json!({
        "lock": {"holder": "newer", "retained": false},
        "schedule": {"since": 1_798_211_235_201_061_i64, "failed": [1_798_211_235_201_062_i64, 2]},
        "rotation": {"id": "turn", "phase": "re-encrypt", "state": "succeeded", "progress_at": 1_798_211_235_458_346_i64},
        "cycles": [
            {
                "request": request("newer", true), "accepted_at": 1_798_211_232_964_658_i64,
                "plan": [step("renew_only"), step("restart_etcd"), step("restart_rest")],
                "steps_done": 1, "step_expires_at": EXPIRES_AT, "skipped": ["cp-1/etcd"], "end": null,
            },
            {
                "request": request("older", false), "accepted_at": 1_798_111_232_964_658_i64,
                "plan": null, "steps_done": 0, "step_expires_at": null, "skipped": [],
                "end": {"at": 1_798_111_232_964_659_i64, "reason": "agent_unreachable", "detail": "cp-1: três"},
            },
        ],
    })
}

/// The statement by which 0.1.0 changes a lock or a cycle.
fn write_as_released(postgres: &Postgres, document: &Value) {
    postgres.sql(&format!("UPDATE clusters SET maintenance = '{document}' WHERE name = 'prod'"));
}

fn read_as_released(postgres: &Postgres) -> Value {
    postgres.sql("SELECT maintenance FROM clusters WHERE name = 'prod'").parse().unwrap()
}

async fn assert_holds_the_running_rescue(replica: &Replica) {
    let maintenance = replica.cluster().await.maintenance;
    assert_eq!(crate::store::released::maintenance(&maintenance), running_rescue());
    let rescue = maintenance.active_operation().unwrap();
    assert_eq!(rescue.request.kind, OperationKind::Rescue);
    let step = &rescue.steps()[1];
    assert_eq!(rescue.next(&[]), Next::Follow { index: 1, step, expires_at: EXPIRES_AT });
    assert_eq!((step.gate, rescue.step_id(1)), (Gate::Open, "newer-1".into()));
    let second = replica.store.operations.accept(OPERATOR, &prod(), Request::default()).await;
    assert!(matches!(second, Err(Error::Refused(_))));
}

#[tokio::test]
async fn a_cycle_that_runs_while_the_database_is_migrated_goes_on_from_its_step() {
    let postgres = Postgres::new(false);
    postgres.sql(&read(checkout("fixtures/database/0.1.0/dump.sql")));
    write_as_released(&postgres, &running_rescue());
    assert_holds_the_running_rescue(&Replica::join(&postgres).await).await;
    assert_eq!(postgres.sql("SELECT count(*) FROM operation_steps"), "3");
}

#[tokio::test]
async fn a_lock_that_the_released_version_takes_and_frees_holds_for_us() {
    let postgres = Postgres::new(false);
    let (replica, _) = Replica::with_a_node(&postgres).await;
    write_as_released(&postgres, &running_rescue());
    assert_holds_the_running_rescue(&replica).await;

    let mut ended = running_rescue();
    ended["lock"] = Value::Null;
    ended["cycles"][0]["end"] =
        json!({"at": EXPIRES_AT, "reason": "operation_failed", "detail": ""});
    write_as_released(&postgres, &ended);
    replica.store.operations.accept(OPERATOR, &prod(), Request::default()).await.unwrap();
}

#[tokio::test]
async fn our_lock_and_each_step_are_stored_where_both_versions_look() {
    let postgres = Postgres::new(false);
    let (replica, node) = Replica::with_a_node(&postgres).await;
    let locked =
        replica.store.operations.accept(OPERATOR, &prod(), Request::default()).await.unwrap();
    let id = locked.maintenance.lock.unwrap().holder;
    let step =
        Step::new(&(node.name, node.address), Gate::ControlPlaneHealthy, Action::RenewAndRestart);
    let skipped = vec![Component::Etcd];
    for progress in [
        Progress::Planned(vec![step.clone(), step]),
        Progress::StepDone { index: 0, skipped: skipped.clone() },
        Progress::StepStarted { index: 1, expires_at: EXPIRES_AT },
    ] {
        let fact = Fact::OperationAdvanced { lease: locked.lease, id: id.clone(), progress };
        assert!(replica.results.record(&fact).await.unwrap());
        assert!(!replica.results.record(&fact).await.unwrap(), "{fact:?} was news twice");
    }

    let stored = replica.cluster().await.maintenance;
    let states: Vec<_> =
        stored.operations[0].steps().iter().map(|step| step.state.clone()).collect();
    assert_eq!(
        states,
        [StepState::Done { skipped }, StepState::Started { expires_at: EXPIRES_AT }]
    );
    let document = read_as_released(&postgres);
    assert_eq!(document["lock"], json!({"holder": id, "retained": false}));
    assert_eq!(document["cycles"][0]["steps_done"], 1);
    assert_eq!(document["cycles"][0]["step_expires_at"], json!(EXPIRES_AT));
}

#[tokio::test]
async fn the_released_version_sees_a_repairs_lock_and_can_neither_run_nor_free_it() {
    let postgres = Postgres::new(false);
    let (replica, node) = Replica::with_a_node(&postgres).await;
    let request = Request { kind: OperationKind::CaExtension, days: Some(9), ..Request::default() };
    let locked = replica.store.operations.accept(OPERATOR, &prod(), request).await.unwrap();
    let peer = (node.name, node.address);
    let step = Step::new(&peer, Gate::NodeAnswers, Action::InstallCas).supplied_by(&peer);
    let steps = vec![step.clone(), step.missed()];
    let id = locked.maintenance.lock.unwrap().holder;
    let progress = Progress::Planned(steps.clone());
    let planned = Fact::OperationAdvanced { lease: locked.lease, id: id.clone(), progress };
    replica.results.record(&planned).await.unwrap();

    let mut document = read_as_released(&postgres);
    assert_eq!((&document["cycles"], &document["lock"]["holder"]), (&json!([]), &json!(id)));
    document["schedule"] = running_rescue()["schedule"].clone();
    write_as_released(&postgres, &document);
    let stored = replica.cluster().await.maintenance;
    let repair = stored.active_operation().unwrap();
    assert_eq!((repair.request.days, repair.steps()), (Some(9), &steps[..]));

    document["lock"] = Value::Null;
    let release = format!("UPDATE clusters SET maintenance = '{document}'");
    postgres.try_sql(&release).says("a running operation of a newer release");
}
