//! How long clusters take to change hands, as the scrapes show it.

use notafter_testbed::{
    controller::{Bed, Controller},
    wait_eq,
};
use rustix::process::Signal;

use crate::{
    report::{Target::AtMost, figure, milliseconds},
    scrape,
};

fn wait_to_own(controller: &Controller, clusters: usize) {
    let owned = || controller.get("/metrics").1.matches("_lock_retained{").count();
    wait_eq(|| owned().abs_diff(clusters) <= clusters % 2, true);
}

pub fn hand_overs(bed: &Bed, first: &Controller, clusters: usize) {
    let whole_scrape = scrape::time(first);
    for (signal, name, limit) in [
        (Signal::TERM, "SIGTERM", 5.0),
        (Signal::KILL, "kill -9", 30.0),
        (Signal::STOP, "a freeze", 30.0),
    ] {
        let second = bed.launch(&mut bed.command(""));
        let shared = milliseconds(|| wait_to_own(&second, clusters / 2));
        wait_to_own(first, clusters / 2);
        if signal == Signal::TERM {
            figure("A new replica has its share", shared / 1000.0, "s", AtMost(30.0));
            scrape::first_page(first, ", on one of two replicas", whole_scrape);
        }
        second.process.signal(signal);
        let taken = milliseconds(|| wait_to_own(first, clusters));
        figure(
            &format!("The other has every cluster after {name}"),
            taken / 1000.0,
            "s",
            AtMost(limit),
        );
    }
}
