//! What is kept of one kind's objects.

use std::{collections::HashSet, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Object, ObjectKind};
use crate::time::{DAY, Timestamp};

/// A certificate that something renews is read again this long before it would count as late.
pub(super) const RECHECK_AHEAD: Duration = Duration::from_secs(30);
/// Of each kind. Any more that need attention are only counted.
pub const MAX_KEPT: usize = 100;
/// Of each kind, how many more the inventory can name.
pub const MAX_OTHERS: usize = 200;

/// What decides which objects are worth keeping.
#[derive(Debug, Clone, Copy)]
pub struct Outlook {
    pub warning_days: u32,
    pub now: Timestamp,
}

/// Why a kind was not read whole.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Gap {
    /// The kubeconfig lacks a right that it need not have.
    Forbidden,
    Failed,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Section {
    /// Those that need attention within a day, and the first to expire, to warn and to be critical.
    pub objects: Vec<Object>,
    /// How many more needed attention when they were read.
    pub omitted: u64,
    pub gap: Option<Gap>,
    /// Where the gap is, unless it is everywhere.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unread_namespaces: Vec<String>,
    /// For the inventory, the date and name of the next to expire, in that order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<(i64, Box<str>)>,
    /// The earliest date among those that there was no room for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unlisted_from: Option<i64>,
}

impl Section {
    pub fn add(&mut self, kind: ObjectKind, object: Object, outlook: Outlook) {
        self.objects.push(object);
        if self.objects.len() >= MAX_KEPT * 4 {
            self.prune(kind, outlook);
        }
    }

    /// Adds another part of the same read.
    pub fn absorb(&mut self, kind: ObjectKind, part: Self, outlook: Outlook) {
        self.omitted += part.omitted;
        self.others.extend(part.others);
        self.leave_unlisted(part.unlisted_from);
        self.trim_others();
        part.objects.into_iter().for_each(|object| self.add(kind, object, outlook));
    }

    /// `earlier` is from when `before` was read.
    pub(super) fn carry_over(&mut self, kind: ObjectKind, before: &Self, earlier: Outlook) {
        if kind.is_of_the_kubeconfig()
            && let ([object], [old]) = (&mut self.objects[..], &before.objects[..])
        {
            object.learn_from(old, earlier.now);
        }
        let Some(gap) = self.gap else { return };
        // An old date would mislead if the object was fine, and is being renewed or may never be
        // read again. What a kubeconfig's credentials have taught us is kept.
        let was_fine =
            |old: &Object| old.warns_from(earlier.warning_days) > earlier.now + RECHECK_AHEAD * 4;
        let would_mislead = |old: &Object| {
            was_fine(old)
                && (old.is_renewed || gap == Gap::Forbidden)
                && !kind.is_of_the_kubeconfig()
        };
        let names = self.objects.iter().map(|object| object.name.as_str());
        let seen: HashSet<_> = names.chain(self.others.iter().map(|(_, name)| &**name)).collect();
        let was_missed = |name: &str| {
            let namespace = name.split('/').next().unwrap_or_default();
            let is_in_the_gap = self.unread_namespaces.is_empty()
                || self.unread_namespaces.iter().any(|unread| unread == namespace);
            is_in_the_gap && !seen.contains(name)
        };
        let missed = before.objects.iter().filter(|old| was_missed(&old.name));
        let (only_listed, kept): (Vec<_>, Vec<_>) = missed.cloned().partition(would_mislead);
        let mut others = before.others.clone();
        others.retain(|(_, name)| was_missed(name));
        self.objects.extend(kept);
        // The inventory marks an old date as stale, so there it misleads no one.
        if gap == Gap::Failed {
            self.others
                .extend(others.into_iter().chain(only_listed.into_iter().filter_map(listed)));
            self.leave_unlisted(before.unlisted_from);
        }
        self.omitted = self.omitted.max(before.omitted);
    }

    pub(super) fn prune(&mut self, kind: ObjectKind, Outlook { warning_days, now }: Outlook) {
        let mut objects = std::mem::take(&mut self.objects);
        objects.sort_by_cached_key(|object| {
            let is_critical = object.critical_from(kind).is_some_and(|from| from < now);
            (!is_critical, object.warns_from(warning_days), object.name.clone())
        });
        let firsts = [
            first(&objects, |object| object.not_after()),
            first(&objects, |object| Some(object.warns_from(warning_days))),
            first(&objects, |object| object.critical_from(kind)),
        ];
        for (index, object) in objects.into_iter().enumerate() {
            let first_alarm = object.alarms(kind, warning_days).min().unwrap_or(Timestamp::NEVER);
            if firsts.contains(&Some(index)) || (index < MAX_KEPT && first_alarm < now + DAY) {
                self.objects.push(object);
            } else {
                self.omitted += u64::from(first_alarm < now);
                self.others.extend(listed(object));
            }
        }
        self.trim_others();
    }

    fn trim_others(&mut self) {
        self.others.sort_unstable();
        self.leave_unlisted(self.others.get(MAX_OTHERS).map(|(not_after, _)| *not_after));
        self.others.truncate(MAX_OTHERS);
        self.others.shrink_to_fit();
    }

    fn leave_unlisted(&mut self, from: Option<i64>) {
        self.unlisted_from = self.unlisted_from.into_iter().chain(from).min();
    }

    /// Every date that is known, with its object's name, in no order.
    pub fn dates(&self) -> impl Iterator<Item = (i64, &str)> {
        let kept =
            self.objects.iter().filter_map(|object| Some((object.not_after()?, &*object.name)));
        kept.chain(self.others.iter().map(|(not_after, name)| (*not_after, &**name)))
    }
}

fn listed(object: Object) -> Option<(i64, Box<str>)> {
    Some((object.not_after()?, object.name.into()))
}

fn first<T: Ord>(objects: &[Object], moment: impl Fn(&Object) -> Option<T>) -> Option<usize> {
    let moments =
        objects.iter().enumerate().filter_map(|(index, object)| Some((moment(object)?, index)));
    moments.min().map(|(_, index)| index)
}
