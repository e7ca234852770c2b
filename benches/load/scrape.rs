//! `/metrics` and the fleet page.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use notafter_testbed::{
    controller::{Bed, Controller},
    wait_until, write,
};

use crate::{
    baselines,
    report::{MIB, Target::*, figure, median_milliseconds, milliseconds, plain},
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

/// `setting` follows each figure's name. `scrape` is the time of one of the whole fleet.
pub fn first_page(controller: &Controller, setting: &str, scrape: f64) {
    // A page that leaves clusters uncounted is not the one that people see.
    wait_until("the tallies", || !controller.get("/").1.contains("Still being counted"));
    let took = median_milliseconds(RUNS, || fetch(&controller.web, "/", ""));
    plain(&format!("Fleet page{setting}"), took, "ms");
    figure(&format!("Fleet page / scrape{setting}"), took / scrape, "x", AtMost(1.0));
    let size = fetch(&controller.web, "/", "") as f64 / 1000.0;
    figure(&format!("Size of the fleet page{setting}"), size, "KB", AtMost(200.0));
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
    let summary = || fetch(&controller.web, "/metrics?detail=summary", "");
    plain("Scrape of the summary", median_milliseconds(RUNS, summary), "ms");
    let packed = || fetch(&controller.web, "/metrics", "accept-encoding: gzip\r\n");
    plain("Scrape with gzip", median_milliseconds(3, packed), "ms");
    plain("Size with gzip", packed() as f64 / MIB, "MiB");

    first_page(controller, "", ours);

    controller.process.forget_peak();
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
