//! One certificate or token, and from when it needs attention.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    closed_set,
    credentials::ShortLife,
    text,
    time::{DAY, HOUR, Timestamp},
};

const CRITICAL_WINDOW: Duration = DAY.saturating_mul(7);
/// cert-manager renews with a third of the life left, or with a sixth as its manual suggests, and
/// Knative with a seventh.
const LATE_AT_FRACTION: u32 = 8;
const CRITICAL_AT_FRACTION: u32 = 20;

closed_set! {
    #[strum(serialize_all = "snake_case")]
    pub enum ObjectKind {
        KubeconfigCa,
        KubeconfigClient,
        KubeconfigToken,
        ValidatingWebhook,
        MutatingWebhook,
        ApiService,
        ConversionWebhook,
        ClusterInfo,
        ExtensionAuthentication,
        TlsSecret,
        ApiEndpoint,
    }
}

impl ObjectKind {
    pub const fn is_of_the_kubeconfig(self) -> bool {
        matches!(self, Self::KubeconfigCa | Self::KubeconfigClient | Self::KubeconfigToken)
    }

    /// Whether its expiry makes the API server refuse requests.
    const fn breaks_requests(self) -> bool {
        !self.is_of_the_kubeconfig() && !matches!(self, Self::ClusterInfo | Self::TlsSecret)
    }
}

/// In Unix seconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Life {
    /// A token need not say.
    pub not_before: Option<i64>,
    pub not_after: i64,
}

impl Life {
    fn if_short(self) -> Option<Duration> {
        let short = ShortLife::from_seconds(self.not_after.saturating_sub(self.not_before?))?;
        Some(Duration::from_secs(short.seconds().into()))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    Dated(Life),
    /// It holds something, but no certificate that can be used.
    Unreadable,
    /// The API server says that TLS to it fails.
    Refused,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Object {
    /// The tenant's own text. Empty for a kind of which a cluster has one.
    pub name: String,
    pub condition: Condition,
    /// A webhook whose failure is ignored, or a conversion that nothing needs.
    pub fails_open: bool,
    /// It is short-lived, and taken to be renewed by its issuer, so its windows fit its life.
    pub is_renewed: bool,
    /// How much its issuer leaves, where its owner has said.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renew_before: Option<Duration>,
}

impl Object {
    pub fn new(kind: ObjectKind, name: &str, condition: Condition) -> Self {
        use ObjectKind::*;
        let short_life = match condition {
            Condition::Dated(life) => life.if_short(),
            _ => None,
        };
        let is_renewed = short_life.is_some_and(|life| match kind {
            KubeconfigCa | ClusterInfo | ExtensionAuthentication => false,
            // People paste these, so any but the briefest must first be seen to be replaced.
            KubeconfigClient | KubeconfigToken => life <= HOUR,
            _ => true,
        });
        Self {
            name: text::clean(name),
            condition,
            fails_open: false,
            is_renewed,
            renew_before: None,
        }
    }

    pub fn life(&self) -> Option<Life> {
        match self.condition {
            Condition::Dated(life) => Some(life),
            _ => None,
        }
    }

    pub fn not_after(&self) -> Option<i64> {
        Some(self.life()?.not_after)
    }

    /// For a kubeconfig's credential: once one like it has replaced it in time, it counts as renewed.
    pub(super) fn learn_from(&mut self, before: &Self, now: Timestamp) {
        let (Some(life), Some(old)) = (self.life(), before.life()) else { return };
        let lengths = life.if_short().zip(old.if_short());
        let is_alike = lengths.is_some_and(|(new, old)| new.abs_diff(old) <= old / 10);
        let was_replaced = life.not_after > old.not_after && old.not_after > now.seconds();
        let is_the_same = life == old && before.is_renewed;
        self.is_renewed |= is_alike && (was_replaced || is_the_same);
    }

    pub fn warns_from(&self, warning_days: u32) -> Timestamp {
        self.window_opens(DAY * warning_days, LATE_AT_FRACTION)
    }

    /// `None` if its expiry is never worth waking someone.
    pub fn critical_from(&self, kind: ObjectKind) -> Option<Timestamp> {
        let wakes_someone = kind.breaks_requests() && !self.fails_open;
        wakes_someone.then(|| self.window_opens(CRITICAL_WINDOW, CRITICAL_AT_FRACTION))
    }

    /// The moments from which it warns, and is critical.
    pub(super) fn alarms(
        &self,
        kind: ObjectKind,
        warning_days: u32,
    ) -> impl Iterator<Item = Timestamp> + use<> {
        self.critical_from(kind).into_iter().chain([self.warns_from(warning_days)])
    }

    /// For an issuer that its owner says renews it with this much left.
    pub fn renewed_with(self, left: Option<Duration>) -> Self {
        Self { is_renewed: self.is_renewed || left.is_some(), renew_before: left, ..self }
    }

    /// One that doesn't work has needed attention from the beginning of time.
    fn window_opens(&self, full: Duration, fraction: u32) -> Timestamp {
        let Some(life) = self.life() else { return Timestamp::from_seconds(0) };
        // So the warning comes when three quarters of what the issuer leaves are left.
        let as_said = self.renew_before.map(|left| left.saturating_mul(LATE_AT_FRACTION) / 4 * 3);
        let fitted =
            as_said.or(life.if_short().filter(|_| self.is_renewed)).map(|life| life / fraction);
        Timestamp::from_seconds(life.not_after) - fitted.map_or(full, |fitted| fitted.min(full))
    }
}
