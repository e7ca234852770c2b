//! Whether a node may enrol or renew, and what is then stored for it.

use std::time::Duration;

use super::{
    GRACE,
    ids::{EnrolmentId, KeyHash},
    refusal::Refusal,
};
use crate::{
    credentials::Role,
    names::Address,
    time::{HOUR, MINUTE, Timestamp},
};

/// A node may change its address, or be vouched for anew, twelve times an hour. That bounds what it
/// can add to the ledger.
const COST_OF_A_MOVE: Duration = MINUTE.saturating_mul(5);

/// What a join token allows, and how much of that is left.
#[derive(Debug, Clone, PartialEq)]
pub struct Terms {
    pub control_plane: bool,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    pub max_uses: Option<u64>,
    pub uses: u64,
    pub revoked: bool,
}

impl Terms {
    /// Why it admits no more nodes.
    pub fn lapse(&self, now: Timestamp) -> Option<Refusal> {
        if self.revoked {
            Some(Refusal::TokenRevoked)
        } else if self.max_uses.is_some_and(|most| self.uses >= most) {
            Some(Refusal::TokenUsedUp)
        } else {
            (now >= self.expires_at).then_some(Refusal::TokenExpired)
        }
    }
}

/// A registered node, as far as enrolment goes.
#[derive(Debug, Clone, PartialEq)]
pub struct Seat {
    pub address: Address,
    pub role: Role,
    /// Its last inspection succeeded, and is fresh.
    pub is_live: bool,
    /// Neither an operator nor discovery has listed it.
    pub self_registered: bool,
    pub revoked_at: Option<Timestamp>,
    pub enrolment: Option<Enrolment>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Enrolment {
    pub id: EnrolmentId,
    pub control_plane: bool,
    pub key: KeyHash,
    /// Good until `key` is first used.
    pub previous_key: Option<KeyHash>,
    /// Of the latest certificate.
    pub expires_at: Timestamp,
    /// The address that the node last gave. An operator may have set another since.
    pub announced: Address,
    /// The further ahead, the more often it has moved lately.
    pub moves_until: Timestamp,
}

impl Enrolment {
    pub fn knows(&self, key: KeyHash) -> bool {
        self.key == key || self.previous_key == Some(key)
    }

    /// What `moves_until` becomes with one more move, if that is allowed.
    fn after_a_move(&self, now: Timestamp) -> Option<Timestamp> {
        Some(self.moves_until.max(now) + COST_OF_A_MOVE).filter(|until| *until <= now + HOUR)
    }
}

/// A node that has proved a key, and would have an identity until `expires_at`.
#[derive(Debug, Clone)]
pub struct Caller {
    pub key: KeyHash,
    pub address: Address,
    pub expires_at: Timestamp,
}

pub struct Application<'a> {
    pub caller: &'a Caller,
    /// What the node takes itself for.
    pub role: Option<Role>,
    /// For the new enrolment.
    pub id: EnrolmentId,
}

/// Gives the node as it is once enrolled. `taken` is the node that has its name now.
pub fn admit(
    terms: &Terms,
    application: &Application,
    taken: Option<&Seat>,
    has_room: bool,
    now: Timestamp,
) -> Result<Seat, Refusal> {
    if let Some(lapse) = terms.lapse(now) {
        return Err(lapse);
    }
    match taken {
        None if !has_room => return Err(Refusal::ClusterFull),
        None => {}
        Some(Seat { revoked_at: Some(revoked_at), .. }) if terms.created_at <= *revoked_at => {
            return Err(Refusal::TokenPredatesRevocation);
        }
        Some(Seat { revoked_at: Some(_), .. }) => {}
        Some(seat) if seat.is_live || seat.enrolment.is_some() => return Err(Refusal::NameTaken),
        Some(_) => {}
    }
    seat(terms.control_plane, application, taken, now)
}

/// As [`admit`], for a node whose cluster says that it has this name and role. That is proof enough
/// to replace whatever had the name, but not to undo a revocation.
pub fn admit_vouched(
    role: Role,
    application: &Application,
    taken: Option<&Seat>,
    has_room: bool,
    now: Timestamp,
) -> Result<Seat, Refusal> {
    let moves_until = match taken {
        None if !has_room => return Err(Refusal::ClusterFull),
        Some(Seat { revoked_at: Some(_), .. }) => return Err(Refusal::RevokedForAccount),
        Some(Seat { enrolment: Some(earlier), .. }) => {
            earlier.after_a_move(now).ok_or(Refusal::TooOften)?
        }
        _ => now,
    };
    let application = Application { role: Some(role), ..*application };
    seat(role == Role::ControlPlane, &application, taken, moves_until)
}

fn seat(
    may_be_control_plane: bool,
    application: &Application,
    taken: Option<&Seat>,
    moves_until: Timestamp,
) -> Result<Seat, Refusal> {
    let listed = taken.filter(|seat| !seat.self_registered);
    let role = match (listed.map(|seat| seat.role), application.role) {
        (Some(Role::ControlPlane), _) if !may_be_control_plane => {
            return Err(Refusal::NoControlPlaneRight);
        }
        (Some(role), _) => role,
        (None, Some(Role::ControlPlane)) if may_be_control_plane => Role::ControlPlane,
        (None, None | Some(Role::ControlPlane)) => Role::Worker,
        (None, Some(role)) => role,
    };
    let Caller { key, address, expires_at } = application.caller.clone();
    Ok(Seat {
        address: address.clone(),
        role,
        is_live: false,
        self_registered: listed.is_none(),
        revoked_at: None,
        enrolment: Some(Enrolment {
            id: application.id,
            control_plane: role == Role::ControlPlane,
            key,
            previous_key: None,
            expires_at,
            announced: address,
            moves_until,
        }),
    })
}

/// Gives the node as it is afterwards. With `new_key`, it renews.
pub fn check_in(
    seat: &Seat,
    caller: &Caller,
    new_key: Option<KeyHash>,
    now: Timestamp,
) -> Result<Seat, Refusal> {
    let mut seat = seat.clone();
    let enrolment = seat.enrolment.as_mut().filter(|enrolment| enrolment.knows(caller.key));
    let enrolment = enrolment.ok_or(Refusal::UnknownKey)?;
    if seat.revoked_at.is_some() {
        return Err(Refusal::NodeRevoked);
    }
    if now > enrolment.expires_at + GRACE {
        return Err(Refusal::AwayTooLong);
    }
    if caller.key == enrolment.key {
        enrolment.previous_key = None;
    }
    if let Some(new_key) = new_key {
        enrolment.previous_key = Some(caller.key).filter(|key| *key != new_key);
        enrolment.key = new_key;
        enrolment.expires_at = caller.expires_at;
    }
    // One that moves too often must still renew.
    if caller.address != enrolment.announced
        && let Some(moves_until) = enrolment.after_a_move(now)
    {
        enrolment.announced = caller.address.clone();
        enrolment.moves_until = moves_until;
        seat.address = caller.address.clone();
    }
    Ok(seat)
}
