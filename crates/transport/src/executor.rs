//! hyper keeps a connection going in tasks of its own. This ends them all at once.

use tokio_util::sync::CancellationToken;

#[derive(Clone)]
pub struct UntilEnded(pub CancellationToken);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for UntilEnded {
    fn execute(&self, task: F) {
        tokio::spawn(self.0.clone().run_until_cancelled_owned(task));
    }
}
