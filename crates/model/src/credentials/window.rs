//! How long before its expiry a certificate needs attention.

use std::{num::NonZeroU32, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    credentials::{Credential, Finding},
    policy::Policy,
    time::{DAY, Timestamp},
};

/// The warning window where nobody has set one.
pub const DEFAULT_WARNING_DAYS: u32 = 45;
pub const DEFAULT_CRITICAL_DAYS: u32 = 7;
/// A little under a year, so that every issuer's idea of one year keeps the full windows.
const SHORT_LIFE_LIMIT: Duration = DAY.saturating_mul(360);

/// The seconds from NotBefore to NotAfter of a leaf that lives for less than a year.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShortLife(NonZeroU32);

impl ShortLife {
    /// `None` for a life that is not short, or makes no sense.
    pub fn from_seconds(seconds: i64) -> Option<Self> {
        let life = Self(NonZeroU32::new(seconds.try_into().ok()?)?);
        (life.duration() < SHORT_LIFE_LIMIT).then_some(life)
    }

    pub const fn seconds(self) -> u32 {
        self.0.get()
    }

    fn duration(self) -> Duration {
        Duration::from_secs(self.seconds().into())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Windows {
    pub warning: Duration,
    /// `None` if its expiry is never worth waking someone.
    pub critical: Option<Duration>,
}

impl Windows {
    const ROTATING: Self = Self { warning: DAY.saturating_mul(7), critical: Some(DAY) };

    fn ordinary(warning_days: u32, critical_days: u32) -> Self {
        Self { warning: DAY * warning_days, critical: Some(DAY * critical_days) }
    }

    fn at_most(self, warning: Duration, critical: Duration) -> Self {
        Self {
            warning: self.warning.min(warning),
            critical: self.critical.map(|full| full.min(critical)),
        }
    }
}

impl Credential {
    /// The windows of a one-year certificate with this label, which the alert rules also know.
    pub fn windows(self, warning_days: u32) -> Windows {
        self.adapt(Windows::ordinary(warning_days, DEFAULT_CRITICAL_DAYS))
    }

    fn adapt(self, ordinary: Windows) -> Windows {
        if self.is_self_rotating() {
            Windows::ROTATING
        } else if self == Self::KUBELET_SELF_SIGNED {
            // Nothing that verifies certificates can be relying on it.
            Windows { critical: None, ..ordinary }
        } else {
            ordinary
        }
    }

    /// The critical window of [`Self::windows`], in days.
    pub fn critical_days(self) -> Option<u32> {
        self.windows(0).critical.map(whole_days)
    }
}

fn whole_days(window: Duration) -> u32 {
    (window.as_secs() / DAY.as_secs()) as u32
}

impl Finding {
    /// When its certificate enters the warning window.
    pub fn warns_from(&self, warning_days: u32) -> Option<Timestamp> {
        let not_after = Timestamp::from_seconds(self.state.certificate()?.not_after);
        Some(not_after - self.windows(warning_days).warning)
    }

    /// Its label's windows, fitted to this certificate's life and to whether it rotates.
    pub fn windows(&self, warning_days: u32) -> Windows {
        self.fit(Windows::ordinary(warning_days, DEFAULT_CRITICAL_DAYS))
    }

    /// The same, with the policy's critical window too.
    pub fn windows_under(&self, policy: &Policy) -> Windows {
        self.fit(Windows::ordinary(policy.warning_days, policy.critical_days))
    }

    fn fit(&self, ordinary: Windows) -> Windows {
        let full = if self.rotation_off { ordinary } else { self.credential.adapt(ordinary) };
        match self.short_life.map(ShortLife::duration) {
            None => full,
            // The kubelet rotates when between 30% and 10% of the life is left.
            Some(life) if self.rotates() => full.at_most(life / 10, life / 20),
            // Issuers such as cert-manager renew when a third is left.
            Some(life) => full.at_most(life / 4, life / 10),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{samples, time::HOUR};

    #[test]
    fn windows_fit_a_short_life_and_leave_a_year_alone() {
        let (kubelet, apiserver) = (Credential::KUBELET_CLIENT, Credential::APISERVER);
        for (credential, life_days, rotation_off, warning, critical) in [
            (kubelet, 365, false, DAY * 7, Some(DAY)),
            (kubelet, 90, false, DAY * 7, Some(DAY)),
            (kubelet, 5, false, HOUR * 12, Some(HOUR * 6)),
            (kubelet, 365, true, DAY * 45, Some(DAY * 7)),
            (kubelet, 20, true, DAY * 5, Some(DAY * 2)),
            (apiserver, 365, false, DAY * 45, Some(DAY * 7)),
            (apiserver, 200, false, DAY * 45, Some(DAY * 7)),
            (apiserver, 40, false, DAY * 10, Some(DAY * 4)),
            (Credential::KUBELET_SELF_SIGNED, 365, false, DAY * 45, None),
        ] {
            let short_life = ShortLife::from_seconds(life_days * 86_400);
            let sample = samples::report(0).findings[0];
            let finding = Finding { credential, short_life, rotation_off, ..sample };
            assert_eq!(finding.windows(45), Windows { warning, critical }, "{finding:?}");
        }
    }
}
