//! Any number of agents in one process, speaking real gRPC over mutual TLS, for load and faults.
//!
//! A node's name says how it behaves: it may start with `slow`, `silent`, `wrong`, `old`, `rude`,
//! `newer` or `flap`. One named `worker-DAYS-…` has certificates that expire in that many days.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    service::TowerToHyperService,
};
use notafter_model::credentials::Credential;
use notafter_proto::{
    self as pb,
    node_agent_server::{NodeAgent, NodeAgentServer},
};
use notafter_transport::{tls, tunnel::neighbour::caller_hello};
use parking_lot::Mutex;
use rustls::{
    RootCertStore, ServerConfig,
    server::{ResolvesServerCertUsingSni, WebPkiClientVerifier},
    sign::CertifiedKey,
};
use rustls_pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::{net::TcpListener, runtime::Runtime};
use tokio_rustls::StartHandshake;
use tonic::{Request, Response, Status};

use super::{controller::Bed, read};

/// Several, so that closed connections don't use up the ports to one address.
const LISTENERS: usize = 16;
const NOT_AFTER: i64 = 4_000_000_000;

pub struct Simulator {
    pub addresses: Vec<String>,
    agents: Arc<Agents>,
    _runtime: Runtime,
}

struct Agents {
    calls: AtomicU64,
    first_call: Mutex<Option<Instant>>,
    /// In Unix seconds, so that a node's dates stay the same.
    started: i64,
}

pub fn roots(bed: &Bed) -> Arc<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(bed.at("pki/ca.crt")).unwrap()).unwrap();
    Arc::new(roots)
}

impl Simulator {
    pub fn start(bed: &Bed, clusters: impl IntoIterator<Item = impl std::fmt::Display>) -> Self {
        let ca_key = rcgen::KeyPair::from_pem(&read(bed.at("pki/ca.key"))).unwrap();
        let ca_algorithm = ca_key.algorithm();
        let issuer = rcgen::Issuer::from_ca_cert_pem(&read(bed.at("pki/ca.crt")), ca_key).unwrap();
        // The agent's own, so that a handshake costs what it would with one.
        let provider = Arc::new(tls::provider());
        let mut identities = ResolvesServerCertUsingSni::new();
        for cluster in clusters {
            let (name, key) = (
                format!("{cluster}.agent.notafter.internal"),
                rcgen::KeyPair::generate_for(ca_algorithm).unwrap(),
            );
            let certificate = rcgen::CertificateParams::new([name.clone()])
                .unwrap()
                .signed_by(&key, &issuer)
                .unwrap();
            let key = PrivateKeyDer::try_from(key.serialize_der()).unwrap();
            identities
                .add(
                    &name,
                    CertifiedKey::from_der(vec![certificate.into()], key, &provider).unwrap(),
                )
                .unwrap();
        }
        let verifier = WebPkiClientVerifier::builder_with_provider(roots(bed), provider.clone())
            .build()
            .unwrap();
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap();
        let mut config =
            config.with_client_cert_verifier(verifier).with_cert_resolver(Arc::new(identities));
        (config.alpn_protocols, config.send_tls13_tickets) = (vec![b"h2".to_vec()], 0);

        let (runtime, started) = (Runtime::new().unwrap(), jiff::Timestamp::now().as_second());
        let agents = Arc::new(Agents { calls: 0.into(), first_call: None.into(), started });
        let (config, service) = (Arc::new(config), NodeAgentServer::from_arc(agents.clone()));
        let listen = |_| {
            let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
            let address = listener.local_addr().unwrap().to_string();
            runtime.spawn(serve(listener, config.clone(), service.clone()));
            address
        };
        Self { addresses: (0..LISTENERS).map(listen).collect(), agents, _runtime: runtime }
    }

    pub fn address(&self, index: usize) -> &str {
        &self.addresses[index % LISTENERS]
    }

    pub fn calls(&self) -> u64 {
        self.agents.calls.load(Relaxed)
    }

    /// Since the first call that came after this was last asked.
    pub fn since_first_call(&self) -> Duration {
        self.agents.first_call.lock().take().unwrap().elapsed()
    }
}

async fn serve(listener: TcpListener, config: Arc<ServerConfig>, service: NodeAgentServer<Agents>) {
    loop {
        let Ok((mut stream, _)) = listener.accept().await else { continue };
        let (config, service) = (config.clone(), TowerToHyperService::new(service.clone()));
        tokio::spawn(async move {
            stream.set_nodelay(true).ok()?;
            // Each listener stands for nodes of every cluster.
            let hello = caller_hello(&mut stream, |_| true).await.ok()?;
            let handshake = StartHandshake::from_parts(hello, stream).into_stream(config);
            let stream = TokioIo::new(handshake.await.ok()?);
            hyper::server::conn::http2::Builder::new(TokioExecutor::new())
                .serve_connection(stream, service)
                .await
                .ok()
        });
    }
}

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl NodeAgent for Agents {
    async fn inspect_kubernetes_certificates(
        &self,
        request: Request<pb::InspectKubernetesCertificatesRequest>,
    ) -> Reply<pb::InspectKubernetesCertificatesResponse> {
        self.first_call.lock().get_or_insert_with(Instant::now);
        let (call, request) = (self.calls.fetch_add(1, Relaxed), request.into_inner());
        // As 0.1.0 does.
        if request.role() == pb::Role::Etcd {
            return Err(Status::invalid_argument("give the node's role"));
        }
        let mut words = request.node_name.split('-');
        let kind = words.next().unwrap_or_default();
        let days =
            words.next().filter(|_| kind == "worker").and_then(|word| word.parse::<i64>().ok());
        let not_after = days.map_or(NOT_AFTER, |days| self.started + days * 86_400);
        let catalog = Credential::ALL[..2].iter().chain(
            Credential::ALL[4..18].iter().filter(|_| request.role() == pb::Role::ControlPlane),
        );
        let credential = |name: &Credential| pb::Credential {
            name: name.to_string(),
            state: pb::CredentialState::Available.into(),
            required: true,
            not_after: Some(not_after),
            sha256: format!("{:064x}", if kind == "flap" { call } else { 1 }),
            ..Default::default()
        };
        let mut credentials: Vec<_> = catalog.map(credential).collect();
        match kind {
            "slow" => tokio::time::sleep(Duration::from_millis(1500)).await,
            "silent" => std::future::pending().await,
            "wrong" => credentials[0].sha256.truncate(9),
            "newer" => credentials[0].name = "from-the-future".into(),
            "old" => return Err(Status::unimplemented("")),
            "rude" => {
                return Err(Status::internal(
                    "<script>alert(1)</script>\0 -----BEGIN PRIVATE KEY-----\nMIIEvQ",
                ));
            }
            _ => {}
        }
        Ok(Response::new(pb::InspectKubernetesCertificatesResponse {
            credentials,
            layout: "kubeadm".into(),
            ..Default::default()
        }))
    }

    async fn export_admin_kubeconfig(
        &self,
        _: Request<pb::ExportAdminKubeconfigRequest>,
    ) -> Reply<pb::ExportAdminKubeconfigResponse> {
        Err(Status::permission_denied("simulated agents only inspect"))
    }

    async fn survey_renewal(
        &self,
        _: Request<pb::SurveyRenewalRequest>,
    ) -> Reply<pb::SurveyRenewalResponse> {
        Err(Status::permission_denied("simulated agents only inspect"))
    }

    async fn survey_repair(
        &self,
        _: Request<pb::SurveyRepairRequest>,
    ) -> Reply<pb::SurveyRepairResponse> {
        Err(Status::unimplemented("as 0.1.0"))
    }

    async fn supply(&self, _: Request<pb::SupplyRequest>) -> Reply<pb::SupplyResponse> {
        Err(Status::unimplemented("as 0.1.0"))
    }

    async fn probe_control_plane(
        &self,
        _: Request<pb::ProbeControlPlaneRequest>,
    ) -> Reply<pb::ProbeControlPlaneResponse> {
        Err(Status::permission_denied("simulated agents only inspect"))
    }

    async fn run_renewal(
        &self,
        _: Request<pb::RunRenewalRequest>,
    ) -> Reply<pb::RunRenewalResponse> {
        Err(Status::permission_denied("simulated agents only inspect"))
    }
}
