//! Puts every node's certificates in order of their dates, with only a page of nodes in memory.
//!
//! Each node waits in a heap under a date that none of its unsent certificates is before. A page of
//! the earliest is read, and gives those that come before the next node that waits. A node with later
//! ones waits again, under the first of them.

use std::{cmp::Reverse, collections::BinaryHeap};

use notafter_model::{credentials::Credential, fleet::NodeId};

/// A bit for each credential. So one that is renewed during the listing is neither lost nor repeated.
type Sent = u64;
const _: () = assert!(Credential::ALL.len() <= Sent::BITS as usize);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    date: i64,
    pub node: NodeId,
    sent: Sent,
}

pub struct Merge {
    waiting: BinaryHeap<Reverse<Cursor>>,
    /// The first to wait when the page was taken.
    limit: Option<(i64, NodeId)>,
}

impl Merge {
    pub fn new(first_dates: impl IntoIterator<Item = (i64, NodeId)>) -> Self {
        let cursor = |(date, node)| Reverse(Cursor { date, node, sent: 0 });
        Self { waiting: first_dates.into_iter().map(cursor).collect(), limit: None }
    }

    /// The nodes to read next, each of which is then given to [`Self::advance`].
    pub fn next_page(&mut self, size: usize) -> Vec<Cursor> {
        let page = std::iter::from_fn(|| Some(self.waiting.pop()?.0)).take(size).collect();
        self.limit = self.waiting.peek().map(|Reverse(next)| (next.date, next.node));
        page
    }

    /// No later page has a date before this.
    pub fn settled_until(&self) -> i64 {
        self.limit.map_or(i64::MAX, |(date, _)| date)
    }

    /// Gives those of the node's credentials that belong in this page.
    pub fn advance(
        &mut self,
        mut cursor: Cursor,
        dates: impl Iterator<Item = (Credential, i64)>,
    ) -> Vec<Credential> {
        let bit = |credential: Credential| 1 << credential.index();
        let (due, later): (Vec<_>, Vec<_>) = dates
            .filter(|(credential, _)| cursor.sent & bit(*credential) == 0)
            .partition(|(_, date)| self.limit.is_none_or(|limit| (*date, cursor.node) < limit));
        due.iter().for_each(|(credential, _)| cursor.sent |= bit(*credential));
        if let Some(date) = later.iter().map(|(_, date)| *date).min() {
            self.waiting.push(Reverse(Cursor { date, ..cursor }));
        }
        due.into_iter().map(|(credential, _)| credential).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Row = (i64, NodeId, Credential);

    /// `meanwhile` runs after each page.
    fn list(mut rows: Vec<Row>, mut meanwhile: impl FnMut(&mut [Row])) -> Vec<Row> {
        rows.sort_by_key(|(date, node, _)| (*node, *date));
        let nodes = rows.chunk_by(|left, right| left.1 == right.1);
        let mut merge = Merge::new(nodes.map(|own| (own[0].0 - own[0].1 % 3, own[0].1)));
        let mut listed = Vec::new();
        loop {
            let (cursors, start) = (merge.next_page(4), listed.len());
            if cursors.is_empty() {
                return listed;
            }
            for cursor in cursors {
                let own = rows.iter().filter(|(_, node, _)| *node == cursor.node);
                let due =
                    merge.advance(cursor, own.clone().map(|(date, _, label)| (*label, *date)));
                listed.extend(own.filter(|(.., label)| due.contains(label)));
            }
            listed[start..].sort();
            meanwhile(&mut rows);
        }
    }

    fn fleet() -> Vec<Row> {
        let mut random = fastrand::Rng::with_seed(1);
        let pairs =
            (0..50).flat_map(|node| Credential::ALL[..5].iter().map(move |label| (node, *label)));
        pairs.map(|(node, label)| (random.i64(0..40), node, label)).collect()
    }

    #[test]
    fn pages_come_in_order_whatever_the_ties_and_however_loose_the_first_dates() {
        let mut expected = fleet();
        expected.sort();
        assert_eq!(list(fleet(), |_| {}), expected);
    }

    #[test]
    fn dates_that_change_meanwhile_lose_no_row_and_repeat_none() {
        let mut random = fastrand::Rng::with_seed(2);
        let listed =
            list(fleet(), |rows| rows.iter_mut().for_each(|row| row.0 = random.i64(0..40)));
        let mut labels: Vec<_> = listed.iter().map(|(_, node, label)| (*node, *label)).collect();
        labels.sort();
        assert_eq!(
            labels,
            fleet().iter().map(|(_, node, label)| (*node, *label)).collect::<Vec<_>>()
        );
    }
}
