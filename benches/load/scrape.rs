//! `/metrics` and the fleet page.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use crate::{
    baselines,
    report::{MIB, Target::*, figure, median_milliseconds, milliseconds, plain},
    testbed::{
        controller::{Bed, Controller},
        get,
        monitoring::Prometheus,
        wait_until, write,
    },
};

const RUNS: usize = 9;

fn request(address: &str, path: &str, headers: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    let request = format!("GET {path} HTTP/1.1\r\nhost: a\r\nconnection: close\r\n{headers}\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    let mut status = [0; 12];
    stream.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 200");
    stream
}

/// Parses nothing, so that the client adds as little as it can. Gives the bytes read.
fn fetch(address: &str, path: &str, headers: &str) -> usize {
    let (mut stream, mut buffer) = (request(address, path, headers), vec![0; 256 << 10]);
    std::iter::repeat_with(|| stream.read(&mut buffer).unwrap()).take_while(|read| *read > 0).sum()
}

pub fn time(controller: &Controller) -> f64 {
    median_milliseconds(RUNS, || fetch(&controller.web, "/metrics", ""))
}

pub fn page_time(controller: &Controller) -> f64 {
    median_milliseconds(RUNS, || fetch(&controller.web, "/", ""))
}

/// What the real Prometheus pays to scrape the fleet and evaluate the shipped rules.
pub fn in_prometheus(controller: &Controller) {
    let prometheus = Prometheus::start(&controller.web, "30s", None);
    wait_until("three scrapes", || {
        std::thread::sleep(std::time::Duration::from_secs(1));
        !prometheus.query("sum_over_time(up[5m]) >= 3").is_empty()
    });
    let number = |text: &str| text.parse::<f64>().unwrap();
    let scrape =
        number(prometheus.query("scrape_duration_seconds")[0]["value"][1].as_str().unwrap());
    let own = get(&format!("{}/metrics", prometheus.url)).1;
    let rules =
        own.lines().find(|line| line.starts_with("prometheus_rule_group_last_duration_seconds"));
    plain("Prometheus: one scrape", scrape, "s");
    plain(
        "Prometheus: evaluating the rules once",
        number(rules.unwrap().rsplit(' ').next().unwrap()),
        "s",
    );
    plain(
        "Prometheus: peak memory after three scrapes",
        prometheus.process.memory("VmHWM") / MIB,
        "MiB",
    );
}

pub fn against_baselines(bed: &Bed, controller: &Controller, node: &str) {
    let (text, ours) = (controller.get("/metrics").1, time(controller));
    plain("Series", text.lines().filter(|line| line.starts_with("nvke")).count() as f64, "");
    plain("Size of a scrape", text.len() as f64 / MIB, "MiB");
    let file = baselines::static_file(write(bed.at("metrics.txt"), &text));
    let (file, stock) =
        (median_milliseconds(RUNS, || fetch(&file, "/", "")), baselines::stock_registry(&text));
    plain("  the same bytes as a static file", file, "ms");
    plain("  the same series in a stock registry", stock, "ms");
    figure("Scrape / static file", ours / file, "x", AtMost(2.0));
    figure("Stock registry / scrape", stock / ours, "x", AtLeast(20.0));
    let packed = || fetch(&controller.web, "/metrics", "accept-encoding: gzip\r\n");
    plain("Scrape with gzip", median_milliseconds(3, packed), "ms");
    plain("Size with gzip", packed() as f64 / MIB, "MiB");

    let took = page_time(controller);
    plain("Fleet page", took, "ms");
    figure("Fleet page / scrape", took / ours, "x", AtMost(1.0));
    let size = fetch(&controller.web, "/", "");
    figure("Size of the fleet page", size as f64 / 1000.0, "KB", AtMost(200.0));

    // This makes the kernel forget the process's peak.
    std::fs::write(format!("/proc/{}/clear_refs", controller.process.id()), "5").unwrap();
    let before = controller.process.memory("VmRSS");
    let _stalled = request(&controller.web, "/metrics", "");
    std::thread::scope(|scope| {
        (0..3).for_each(|_| {
            drop(
                scope.spawn(|| {
                    assert!(fetch(&controller.web, "/metrics", "") > text.len() * 9 / 10)
                }),
            )
        });
    });
    plain(
        "`inspect` of one node while a scrape is stalled",
        milliseconds(|| controller.cli(&format!("inspect {node}")).ok()),
        "ms",
    );
    let added = (controller.process.memory("VmHWM") - before).max(0.0);
    figure("Memory added by 4 scrapes, one stalled", added / MIB, "MiB", AtMost(64.0));
}
