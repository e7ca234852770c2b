//! The clock and the tracer that the actors are given.

use notafter_actors::ports::{Clock, Tracer};
use notafter_model::time::Timestamp;
use notafter_transport::{clock, telemetry};

pub struct System;

impl Clock for System {
    fn now(&self) -> Timestamp {
        clock::now()
    }
}

impl Tracer for System {
    fn resume(&self, span: &tracing::Span, parent: Option<&str>) -> Option<Box<str>> {
        telemetry::resume_and_share(span, parent)
    }
}
