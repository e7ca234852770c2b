//! Starts a command's runtime, logs and traces, and ends them.

use tokio::runtime::Builder;

use crate::{
    telemetry::{self, LogFormat},
    tls,
};

#[derive(Clone, Copy)]
pub enum Threads {
    One,
    OnePerCore,
}

pub fn block_on<T>(
    threads: Threads,
    service: &'static str,
    logs: LogFormat,
    work: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    // kube and reqwest take the process's default.
    let _ = tls::provider().install_default();
    let mut builder = match threads {
        Threads::One => {
            #[cfg(target_env = "gnu")]
            crate::memory::share_one_heap();
            Builder::new_current_thread()
        }
        Threads::OnePerCore => Builder::new_multi_thread(),
    };
    let runtime = builder.enable_all().build()?;
    let result = runtime.block_on(async {
        telemetry::init(service, logs)?;
        let result = work.await;
        telemetry::flush().await;
        result
    });
    // Neither a stalled scrape nor a hung disk may keep the process alive.
    runtime.shutdown_background();
    result
}
