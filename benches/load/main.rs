//! Load benchmarks of the built binary, each beside a baseline from the same run. They print a table,
//! and fail on a wrong count but never on a time. docs/performance.md gives the method.

#![allow(clippy::unwrap_used, reason = "a failure should stop the run")]

mod bad_days;
mod baselines;
mod enrolment;
mod fleet;
mod inside;
mod kubernetes;
mod memory;
mod node;
mod prometheus;
mod relays;
mod replicas;
mod report;
mod scrape;

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    if let [part, url] = &wanted[..]
        && part == baselines::IDLE_ACTORS
    {
        return baselines::be_idle_actors(url);
    }
    let nodes = std::env::var("NODES").map_or(10_000, |count| count.parse().unwrap());
    let parts = [
        ("fleet", fleet::in_many_clusters as fn(usize)),
        ("one-cluster", fleet::in_one_cluster),
        ("silent", fleet::beside_silent_nodes),
        ("prometheus", prometheus::measure),
        ("relays", relays::measure),
        ("bad-days", bad_days::measure),
        ("enrolment", enrolment::measure),
        ("memory", memory::measure),
        ("node", node::check_and_agent),
        ("csr", kubernetes::csr_polling),
        ("inside", inside::measure),
        ("admission", kubernetes::admission),
    ];
    for name in &wanted {
        assert!(
            parts.iter().any(|part| part.0 == name),
            "{name} is not one of {:?}",
            parts.map(|part| part.0)
        );
    }
    for (name, run) in parts {
        if wanted.is_empty() || wanted.iter().any(|part| part == name) {
            run(nodes);
        }
    }
}
