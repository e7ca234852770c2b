//! What talks to Kubernetes: the management cluster that we run in, and the tenants that we watch.

pub mod management;
pub mod stamp;
pub mod tenant;

use notafter_model::fleet::kubeconfig::Source;

use self::management::Purpose;

/// Starts the series that always exist at 0.
pub fn register_metrics() {
    Source::ALL.iter().for_each(|source| tenant::rejections(*source).increment(0));
    Purpose::ALL.iter().for_each(|purpose| purpose.errors().increment(0));
}
