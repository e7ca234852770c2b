//! Every metric's name, type and help.

use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use notafter_model::latency;

use self::Type::*;
use super::{change_latency, ledger_writes::WriteResult};

pub const PREFIX: &str = "nvke_controller_";

/// From 5 ms to a day.
const LATENCY_BUCKETS: [f64; 22] = [
    0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0,
    1800.0, 3600.0, 7200.0, 14400.0, 43200.0, 86400.0,
];
const WORK_BUCKETS: [f64; 12] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0, 600.0];

#[derive(Clone, Copy)]
enum Type {
    Gauge,
    Counter,
    Histogram,
}

#[rustfmt::skip]
const FAMILIES: &[(&str, Type, &str)] = &[
    ("certificate_not_after_timestamp_seconds", Gauge, "NotAfter from the last successful inspection."),
    ("certificate_required", Gauge, "Whether the node must have this credential."),
    ("certificate_observation_available", Gauge, "Whether the last successful inspection found it and is fresh."),
    ("certificate_inspection_available", Gauge, "Whether the latest attempt succeeded and is fresh."),
    ("certificate_observation_age_seconds", Gauge, "Time since the last successful inspection, or -1."),
    ("certificate_restart_pending", Gauge, "Present while a process still runs on a replaced certificate."),
    ("certificate_damaged", Gauge, "Present while an optional file is there but of no use."),
    ("certificate_unusable", Gauge, "Present while a certificate does not work with its key, its CA or the clock."),
    ("certificate_rotation_off", Gauge, "Present while a kubelet certificate that does not rotate is a problem."),
    ("certificate_lifetime_seconds", Gauge, "From NotBefore to NotAfter, for a leaf that lives for less than a year."),
    ("certificate_expires_before_window", Gauge, "Present while a certificate will expire before a window lets its scheduled renewal start."),
    ("node_role_wrong", Gauge, "Present while a node runs more than its registered role says."),
    ("joined_nodes", Gauge, "Nodes of the cluster that are inspected."),
    ("cluster_labels", Gauge, "Present for a cluster that has labels, each as label_NAME."),
    ("silence_end_timestamp_seconds", Gauge, "When the silence of a node, or with no node of a cluster, ends."),
    ("cluster_relays_down", Gauge, "Present while none of the cluster's relays is connected."),
    ("summary_nodes", Gauge, "Joined nodes, by their verdict."),
    ("summary_nodes_not_inspected", Gauge, "Joined nodes whose latest attempt failed or is stale."),
    ("summary_not_after_timestamp_seconds", Gauge, "Earliest NotAfter of the credential on any of the cluster's nodes."),
    ("summary_node_listed", Gauge, "Present while the summary has the node's own series."),
    ("summary_nodes_left_out", Gauge, "Nodes that the summary would list if it had room."),
    ("serving_csr_count", Gauge, "Kubelet-serving CSRs in the stored snapshot."),
    ("serving_csr_oldest_pending_age_seconds", Gauge, "Age of the oldest pending kubelet-serving CSR, or 0."),
    ("serving_csr_observation_age_seconds", Gauge, "Time since the stored CSR observation, or -1."),
    ("cluster_certificate_not_after_timestamp_seconds", Gauge, "Earliest expiry of a kind of certificate inside the cluster."),
    ("cluster_certificate_warning_timestamp_seconds", Gauge, "From when one of the kind needs attention; 0 if one is broken."),
    ("cluster_certificate_critical_timestamp_seconds", Gauge, "From when one of the kind is about to break requests; 0 if one is broken."),
    ("cluster_certificates_available", Gauge, "Whether the latest read inside the cluster was whole and is fresh."),
    ("cluster_certificates_forbidden", Gauge, "Present while the kubeconfig may not read the kind."),
    ("tenant_kubeconfig_unsafe", Gauge, "Present while a kubeconfig is rejected for a forbidden field."),
    ("tenant_kubeconfig_malformed", Gauge, "Present while a kubeconfig is rejected for a mistake."),
    ("discovery_nodes_left_out", Gauge, "Tenant Nodes that discovery did not register."),
    ("discovery_failed", Gauge, "Present while a tenant's Nodes can't be listed or watched."),
    ("renewal_state", Gauge, "State of the latest renewal cycle, one-hot."),
    ("renewal_overdue_seconds", Gauge, "Time past the due time of scheduled renewal, or 0."),
    ("renewal_active_seconds", Gauge, "Age of an accepted renewal cycle, or 0."),
    ("renewal_mutation_lock_retained", Gauge, "Whether a failed cycle or rotation still holds the lock."),
    ("etcd_key_rotation_state", Gauge, "State of the latest etcd key rotation, one-hot."),
    ("etcd_key_rotation_progress_age_seconds", Gauge, "Time since a running rotation changed phase, or 0."),
    ("agent_identity_not_after_timestamp_seconds", Gauge, "Earliest expiry of the identities that agents last presented."),
    ("identity_not_after_timestamp_seconds", Gauge, "Expiry of our own TLS material."),
    ("certificate_warning_window_seconds", Gauge, "The warning window."),
    ("credential_monitoring_enabled", Gauge, "Whether credential monitoring is on."),
    ("renewal_automation_enabled", Gauge, "Whether scheduled renewal is on."),
    ("credential_metrics_collection_success", Gauge, "Whether this scrape is up to date with the database."),
    ("tenant_clusters", Gauge, "Clusters in the database, whoever owns them."),
    ("credential_audit_writes_total", Counter, "Ledger events, by what became of them."),
    ("alertmanager_requests_total", Counter, "Requests to each of alertmanager.urls, by result."),
    ("tenant_kubeconfig_rejected_total", Counter, "Attempts to use a kubeconfig with a forbidden field."),
    ("change_latency_seconds", Histogram, "Time from a change's trigger to its effect."),
    ("change_latency_unobserved_total", Counter, "Changes that took effect with no usable latency."),
    ("change_oldest_pending_age_seconds", Gauge, "Age of the oldest change that its controller has not observed, or 0."),
    ("change_watch_up", Gauge, "Whether this replica is measuring the kind."),
    ("webhook_admissions_total", Counter, "Admission requests, by result."),
    ("audit_log_snapshots_created_total", Counter, "VolumeSnapshots created after a crash, or as final ones."),
    ("audit_log_snapshots_deleted_total", Counter, "VolumeSnapshots deleted by retention."),
    ("audit_log_snapshot_errors_total", Counter, "Failed attempts to create a VolumeSnapshot."),
    ("audit_log_snapshots_failed", Gauge, "Our VolumeSnapshots that report an error or are not ready after an hour."),
    ("audit_log_pods_without_claim", Gauge, "Hosted API server pods whose logs are on no claim."),
    ("audit_log_pods_cached", Gauge, "Pods held in memory for audit log persistence."),
    ("workqueue_depth", Gauge, "Work that waits."),
    ("workqueue_adds_total", Counter, "Work added."),
    ("workqueue_retries_total", Counter, "Work tried again after a failure."),
    ("workqueue_queue_duration_seconds", Histogram, "Time that work waited."),
    ("workqueue_work_duration_seconds", Histogram, "Time that work took."),
    ("workqueue_longest_running_processor_seconds", Gauge, "Age of the oldest work in progress."),
    ("watch_errors_total", Counter, "Failed attempts to list or watch Kubernetes objects."),
    ("actor_restarts_total", Counter, "Actors restarted by their supervisor."),
    ("database_call_duration_seconds", Histogram, "Time that database calls took."),
    ("process_resident_memory_bytes", Gauge, "Resident memory."),
    ("process_cpu_seconds_total", Counter, "User and system CPU time."),
    ("process_start_time_seconds", Gauge, "When this process started."),
];

/// The HELP and TYPE lines of a family that we write ourselves.
pub fn header(name: &str) -> String {
    let (_, kind, help) =
        FAMILIES.iter().find(|family| family.0 == name).expect("every family is listed");
    let kind = if matches!(kind, Counter) { "counter" } else { "gauge" };
    format!("# HELP {PREFIX}{name} {help}\n# TYPE {PREFIX}{name} {kind}\n")
}

/// Installs the recorder for the series of fixed number, and starts those that always exist at 0.
pub fn install() -> anyhow::Result<PrometheusHandle> {
    let latency = Matcher::Full(format!("{PREFIX}change_latency_seconds"));
    let builder = PrometheusBuilder::new()
        .set_buckets(&WORK_BUCKETS)?
        .set_buckets_for_metric(latency, &LATENCY_BUCKETS)?;
    let handle = builder.install_recorder()?;
    for (name, kind, help) in FAMILIES {
        match kind {
            Gauge => metrics::describe_gauge!(format!("{PREFIX}{name}"), *help),
            Counter => metrics::describe_counter!(format!("{PREFIX}{name}"), *help),
            Histogram => metrics::describe_histogram!(format!("{PREFIX}{name}"), *help),
        }
    }
    WriteResult::ALL.iter().for_each(|result| result.count(0));
    latency::ChangeKind::ALL.iter().for_each(|kind| change_latency::register(kind.as_str()));

    // Histogram samples pile up until someone drains them.
    let upkeep = handle.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(std::time::Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    Ok(handle)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_reference_lists_every_metric_and_no_other() {
        let names = super::FAMILIES.iter().map(|family| family.0.to_owned()).collect();
        assert_eq!(notafter_testbed::reference::first_column("metrics.md", "## Metrics"), names);
    }
}
