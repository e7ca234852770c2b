//! A bounded set of connections from callers that have proved nothing. When it is full, the address
//! that holds the most gives way, so one address can't keep another out.

use std::{
    collections::{BTreeMap, HashMap},
    net::{IpAddr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub struct Room {
    capacity: usize,
    /// How long a connection is safe from a newcomer whose address holds as many.
    grace: Duration,
    guests: Mutex<Guests>,
}

#[derive(Default)]
struct Guests {
    count: usize,
    next_ticket: u64,
    /// Each address's, oldest first.
    by_origin: HashMap<IpAddr, BTreeMap<u64, (Instant, CancellationToken)>>,
}

/// It is given up when dropped.
pub struct Place {
    room: Arc<Room>,
    origin: IpAddr,
    ticket: u64,
    evicted: CancellationToken,
}

/// One machine can have a whole /64.
fn origin_of(ip: IpAddr) -> IpAddr {
    match ip.to_canonical() {
        IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
        ip => ip,
    }
}

impl Room {
    pub fn new(capacity: usize, grace: Duration) -> Arc<Self> {
        Arc::new(Self { capacity, grace, guests: Mutex::default() })
    }

    pub fn enter(self: &Arc<Self>, peer: IpAddr, now: Instant) -> Option<Place> {
        let origin = origin_of(peer);
        let mut guests = self.guests.lock();
        if guests.count >= self.capacity {
            let held = guests.by_origin.get(&origin).map_or(0, BTreeMap::len);
            let candidates = guests.by_origin.iter().filter_map(|(origin, places)| {
                let (ticket, (entered, _)) = places.first_key_value()?;
                Some((places.len(), now - *entered, *origin, *ticket))
            });
            let (most, age, greediest, ticket) = candidates.max()?;
            if most <= held + 1 && age < self.grace {
                return None;
            }
            guests.remove(greediest, ticket)?.cancel();
        }
        let (ticket, evicted) = (guests.next_ticket, CancellationToken::new());
        guests.next_ticket += 1;
        guests.count += 1;
        guests.by_origin.entry(origin).or_default().insert(ticket, (now, evicted.clone()));
        Some(Place { room: self.clone(), origin, ticket, evicted })
    }
}

impl Guests {
    fn remove(&mut self, origin: IpAddr, ticket: u64) -> Option<CancellationToken> {
        let places = self.by_origin.get_mut(&origin)?;
        let (_, evicted) = places.remove(&ticket)?;
        if places.is_empty() {
            self.by_origin.remove(&origin);
        }
        self.count -= 1;
        Some(evicted)
    }
}

impl Place {
    /// `None` if the place is taken away while `work` can't go on.
    pub async fn during<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            done = work => Some(done),
            () = self.evicted.cancelled() => None,
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.room.guests.lock().remove(self.origin, self.ticket);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_address_that_holds_the_most_gives_way() {
        let (grace, now) = (Duration::from_secs(2), Instant::now());
        let room = Room::new(4, grace);
        let enter = |ip: &str, now| room.enter(ip.parse().unwrap(), now);
        let quiet = enter("10.0.0.1", now).unwrap();
        let greedy = ["fd00::1", "fd00::2", "fd00::3"].map(|ip| enter(ip, now).unwrap());
        let evicted = || greedy.each_ref().map(|place| place.evicted.is_cancelled());

        assert!(enter("fd00::4", now).is_none());
        let other = enter("10.0.0.2", now).unwrap();
        assert_eq!(evicted(), [true, false, false]);
        let _later = enter("fd00::4", now + grace).unwrap();
        assert_eq!(evicted(), [true, true, false]);
        assert!(!quiet.evicted.is_cancelled());

        drop(other);
        assert!(enter("fd00::5", now + grace).is_some());
        assert_eq!(evicted(), [true, true, false]);
    }
}
