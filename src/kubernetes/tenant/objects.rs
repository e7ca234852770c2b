//! Reads the certificates inside a tenant. One kind's failure leaves the others' results.

mod kinds;

use std::time::Duration;

use async_trait::async_trait;
use kube::{Client, api::ListParams};
use notafter_actors::ports::ObjectReader;
use notafter_model::fleet::{
    Cluster,
    csr::ReadError,
    kubeconfig::Source,
    objects::{Gap, Object, ObjectKind, Outlook, Reading, Section},
};
use tokio::time::{Instant, timeout_at};

use self::kinds::{
    ApiService, ClusterInfo, Crd, ExtensionAuthentication, Holder, TlsSecret, WebhookConfiguration,
};
use super::{Tenants, connection::Connection, pages};
use crate::kubernetes::management;

const DEADLINE: Duration = Duration::from_secs(240);
/// Small, until the size of a kind's objects is known.
const FIRST_PAGE: u32 = 32;
const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";

#[async_trait]
impl ObjectReader for Tenants {
    async fn read_objects(&self, cluster: &Cluster, outlook: Outlook) -> Option<Reading> {
        if !self.publishing {
            self.judge(cluster, Source::NodeAgent, None).await;
        }
        // Turning the CSRs off is also how people say that a cluster's API is out of reach.
        let is_a_trial = cluster.needs_no_kubeconfig() && cluster.objects.attempted_at.is_none();
        let connected = if is_a_trial {
            let found = self.find(cluster).await.ok()?;
            Ok(Connection::new(&found.bytes, self.route(cluster, &found)).ok()?)
        } else {
            self.connect(cluster).await
        };
        let connection = match connected {
            Ok(connection) => connection,
            Err(ReadError::NoKubeconfig) if cluster.tls_secrets.is_empty() => return None,
            Err(error) => return Some(Reading::failed(&error.to_string())),
        };
        let mut read = Read {
            client: connection.client,
            outlook,
            deadline: Instant::now() + DEADLINE,
            reading: Reading::default(),
            is_cut_off: false,
        };
        read.everything(cluster).await;

        let mut reading = read.reading;
        let served =
            connection.trust.served().map(|condition| (ObjectKind::ApiEndpoint, condition));
        if served.is_none() {
            if is_a_trial {
                return None;
            }
            reading.fail(ObjectKind::ApiEndpoint, "its API endpoint served no certificate");
        }
        for (kind, condition) in connection.credentials.into_iter().chain(served) {
            reading.section(kind).add(kind, Object::new(kind, "", condition), outlook);
        }
        Some(reading)
    }
}

struct Read {
    client: Client,
    outlook: Outlook,
    deadline: Instant,
    reading: Reading,
    /// The API server can't be reached, so the kinds that are left need not each wait for it.
    is_cut_off: bool,
}

impl Read {
    async fn everything(&mut self, cluster: &Cluster) {
        use ObjectKind as Kind;
        let all = || ListParams::default().limit(FIRST_PAGE);
        self.list::<WebhookConfiguration>(
            Kind::ValidatingWebhook,
            &format!("{ADMISSION}/validatingwebhookconfigurations"),
            all(),
        )
        .await;
        self.list::<WebhookConfiguration>(
            Kind::MutatingWebhook,
            &format!("{ADMISSION}/mutatingwebhookconfigurations"),
            all(),
        )
        .await;
        self.list::<ApiService>(
            Kind::ApiService,
            "/apis/apiregistration.k8s.io/v1/apiservices",
            all(),
        )
        .await;
        self.get::<ClusterInfo>(
            Kind::ClusterInfo,
            "/api/v1/namespaces/kube-public/configmaps/cluster-info",
        )
        .await;
        self.get::<ExtensionAuthentication>(
            Kind::ExtensionAuthentication,
            "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication",
        )
        .await;
        for namespace in &cluster.tls_secrets {
            let path = format!("/api/v1/namespaces/{namespace}/secrets");
            let is_whole = self
                .list::<TlsSecret>(Kind::TlsSecret, &path, all().fields("type=kubernetes.io/tls"))
                .await;
            if !is_whole {
                self.reading.section(Kind::TlsSecret).unread_namespaces.push(namespace.to_string());
            }
        }
        // Last, since these can take all the time that there is.
        self.list::<Crd>(
            Kind::ConversionWebhook,
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
            all(),
        )
        .await;
    }

    async fn list<T: Holder>(&mut self, kind: ObjectKind, path: &str, params: ListParams) -> bool {
        let client = self.client.clone();
        let add = adder::<T>(kind, self.outlook);
        self.take(kind, path, pages::fold(&client, path, params, add)).await
    }

    async fn get<T: Holder>(&mut self, kind: ObjectKind, path: &str) {
        let client = self.client.clone();
        let add = adder::<T>(kind, self.outlook);
        let read = async {
            let mut section = Section::default();
            pages::get(&client, path).await?.into_iter().for_each(|found| add(&mut section, found));
            Ok(section)
        };
        self.take(kind, path, read).await;
    }

    /// Says whether the read was whole.
    async fn take(
        &mut self,
        kind: ObjectKind,
        path: &str,
        read: impl Future<Output = kube::Result<Section>>,
    ) -> bool {
        if self.is_cut_off {
            self.reading.section(kind).gap = Some(Gap::Failed);
            return false;
        }
        match timeout_at(self.deadline, read).await {
            Ok(Ok(part)) => {
                self.reading.section(kind).absorb(kind, part, self.outlook);
                return true;
            }
            // Secrets are read only where an operator asked, so there a lack of rights is a failure.
            Ok(Err(error))
                if management::has_code(&error, 403) && kind != ObjectKind::TlsSecret =>
            {
                self.reading.section(kind).gap = Some(Gap::Forbidden);
            }
            Ok(Err(error @ (kube::Error::Api(_) | kube::Error::SerdeError(_)))) => {
                self.reading
                    .fail(kind, &format!("{path}: {}", management::describe_untrusted(&error)));
            }
            Ok(Err(error)) => {
                self.is_cut_off = true;
                self.reading.fail(kind, &management::describe_untrusted(&error));
            }
            Err(_) => {
                self.is_cut_off = true;
                self.reading.fail(kind, &format!("{path}: the read did not end in {DEADLINE:?}"));
            }
        }
        false
    }
}

fn adder<T: Holder>(kind: ObjectKind, outlook: Outlook) -> impl Fn(&mut Section, T) {
    move |section, holder| {
        let renew_before = holder.metadata().renew_before();
        for object in holder.objects(kind, outlook.now) {
            section.add(kind, object.renewed_with(renew_before), outlook);
        }
    }
}
