//! Asks an agent for a step, and carries to it what it needs from another.

use std::time::Duration;

use notafter_model::{
    fleet::names::ClusterName,
    operations::{Component, EndReason, Obstacle, Order, Peer, Step, StepStatus},
    time::MINUTE,
};
use tokio::time::sleep;

use crate::shared::Ports;

const POLL: Duration = Duration::from_millis(500);
/// After a step expires, its agent has this long to say that it has stopped.
const CONFIRMATION_TIME: Duration = MINUTE.saturating_mul(2);
/// Long enough for the supplier's agent to be started again.
const SUPPLY_TIME: Duration = MINUTE.saturating_mul(2);

/// Asks for the step until its agent says how it ended. Gives the components that it skipped.
pub async fn follow(
    ports: &Ports,
    cluster: &ClusterName,
    step: &Step,
    order: &Order,
    supplier: Option<&Peer>,
) -> Result<Vec<Component>, Obstacle> {
    let Ports { agents, clock, .. } = ports;
    let failed = |why| Obstacle::new(EndReason::OperationFailed, why).on(&step.node);
    // A successor that comes late gives the agent its time too.
    let give_up = (order.expires_at + CONFIRMATION_TIME).max(clock.now() + MINUTE);
    let mut waiting_since = None;
    let mut parcel = Vec::new();
    loop {
        let last = match agents.operate(cluster, step, order, std::mem::take(&mut parcel)).await {
            Ok(StepStatus::Succeeded { skipped }) => return Ok(skipped),
            Ok(StepStatus::Failed(why)) => return Err(failed(why)),
            Ok(StepStatus::Running) => "it is still running past its expiry".to_owned(),
            // It has begun nothing, so giving up leaves nothing at work.
            Ok(StepStatus::Waiting { request }) => {
                let gone = || failed("the node that was to supply it is no longer joined".into());
                let supplier = supplier.ok_or_else(gone)?;
                let since = *waiting_since.get_or_insert(clock.now());
                match agents.supply(cluster, supplier, order, request).await {
                    Ok(supplied) => parcel = supplied,
                    Err(why) if clock.now().since(since) >= SUPPLY_TIME => {
                        return Err(failed(format!("{} could not supply it: {why}", supplier.0)));
                    }
                    Err(_) => {}
                }
                "it has not taken what it asked for".to_owned()
            }
            Err(why) => {
                waiting_since = None;
                why
            }
        };
        if clock.now() >= give_up {
            let detail = format!("the agent has not confirmed that it stopped: {last}");
            return Err(Obstacle::new(EndReason::Unconfirmed, detail).on(&step.node));
        }
        sleep(POLL).await;
    }
}
