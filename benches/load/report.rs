//! Timing, and printing a figure beside its target.

use std::time::Instant;

pub const MIB: f64 = (1 << 20) as f64;

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
    Untargeted,
}

pub fn heading(text: &str) {
    println!("\n{text}");
}

pub fn figure(name: &str, value: f64, unit: &str, target: Target) {
    let verdict = |words: &str, bound: f64, met: bool| {
        format!("{words} {bound}: {}", if met { "met" } else { "MISSED" })
    };
    let verdict = match target {
        Target::AtMost(bound) => verdict("at most", bound, value <= bound),
        Target::AtLeast(bound) => verdict("at least", bound, value >= bound),
        Target::Untargeted => String::new(),
    };
    let digits = if value >= 100.0 { 0 } else { 2 };
    println!("  {name:<52} {value:>9.digits$} {unit:<8} {verdict}");
}

pub fn plain(name: &str, value: f64, unit: &str) {
    figure(name, value, unit, Target::Untargeted);
}

pub fn milliseconds<T>(work: impl FnOnce() -> T) -> f64 {
    let began = Instant::now();
    let _kept = work();
    began.elapsed().as_secs_f64() * 1000.0
}

pub fn quantile(mut samples: Vec<f64>, quantile: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[((samples.len() - 1) as f64 * quantile).round() as usize]
}

pub fn median_milliseconds<T>(runs: usize, mut work: impl FnMut() -> T) -> f64 {
    quantile((0..runs).map(|_| milliseconds(&mut work)).collect(), 0.5)
}
