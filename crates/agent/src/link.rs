//! The node agent. It answers the controller alone, and changes nothing unless allowed to renew.

mod dial_out;
pub mod enrolment;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::ensure;
use notafter_model::{
    credentials::{Note, Role},
    fleet::names::NodeName,
    operations::{EndReason, Obstacle},
    text,
    time::Timestamp,
};
use notafter_proto::{
    self as pb,
    node_agent_server::{NodeAgent, NodeAgentServer},
};
use notafter_transport::{
    identity::IdentityRole,
    rpc,
    serve::{self, Listener},
    tls::TlsDir,
    wire,
};
use tokio::sync::Semaphore;
use tonic::{Request, Response, Status, service::Routes};

use self::enrolment::Joining;
use crate::{
    host::root::Root,
    inspect::{ADMIN_CONF, Scope},
    steps::Renewer,
};

const MAX_CONNECTIONS: usize = 768;
const MAX_REQUEST_BYTES: usize = 4 << 10;
/// A dead network mount can block a thread for ever. This many, and no more, may be lost that way.
const MAX_READERS: usize = 2;

/// Where the agent's identity comes from.
pub enum Identification {
    HandIssued(Arc<TlsDir>),
    Enrolment(Joining),
}

impl Identification {
    pub fn hand_issued(dir: &Path) -> anyhow::Result<Self> {
        let tls = TlsDir::mutual(dir)?;
        ensure!(
            tls.current().identity.is_agent(),
            "--tls-dir holds no agent's identity; make one with `notafter pki issue agent`"
        );
        Ok(Self::HandIssued(tls))
    }
}

pub struct Options {
    pub listen: SocketAddr,
    pub root: Root,
    pub node_name: Option<NodeName>,
    pub scope: Scope,
    pub report_metadata: bool,
    /// Set if renewal is allowed.
    pub kubeadm: Option<PathBuf>,
    pub allow_kubeconfig_export: bool,
}

struct Agent {
    options: Options,
    is_enrolled: bool,
    renewer: Option<Arc<Renewer>>,
    readers: Arc<Semaphore>,
}

pub async fn run(options: Options, identification: Identification) -> anyhow::Result<()> {
    let stop = serve::stop_signal()?;
    tokio::select! {
        failed = answer(options, identification) => failed,
        () = stop => Ok(()),
    }
}

async fn answer(options: Options, identification: Identification) -> anyhow::Result<()> {
    let (address, root, scope) = (options.listen, options.root.clone(), options.scope.clone());
    // A renewal that a crash cut short is repaired here, which must not wait for the controller.
    let renewer = match &options.kubeadm {
        Some(kubeadm) => Some(Renewer::start(root.clone(), scope.clone(), kubeadm.clone()).await?),
        None => None,
    };
    let is_enrolled = matches!(identification, Identification::Enrolment(_));
    let agent =
        Agent { options, is_enrolled, renewer, readers: Arc::new(Semaphore::new(MAX_READERS)) };
    let service = NodeAgentServer::new(agent).max_decoding_message_size(MAX_REQUEST_BYTES);
    let routes = rpc::router::<NodeAgentServer<Agent>>(Routes::new(service), |caller, _| {
        let refusal = || Status::permission_denied("an agent answers only the controller");
        caller.is(&IdentityRole::Controller).then_some(()).ok_or_else(refusal)
    });
    let routes = routes.await?;
    match identification {
        Identification::HandIssued(tls) => {
            Listener::bind("--listen", address, Some(tls), MAX_CONNECTIONS)?.serve(routes).await
        }
        Identification::Enrolment(joining) => {
            joining.serve(root, scope, address, MAX_CONNECTIONS, routes).await?
        }
    }
    Ok(())
}

impl Agent {
    /// A reused address must not report the wrong machine. The controller knows an enrolled node by
    /// its identity before it asks anything, so that one answers to whatever it has been renamed.
    fn check_addressee(&self, wanted: &str) -> Result<(), Status> {
        match self.options.node_name.as_ref().filter(|_| !self.is_enrolled) {
            Some(own) if wanted.parse().as_ref() != Ok(own) => Err(Status::failed_precondition(
                format!("this agent answers for {own}, not {}", text::quoted(wanted)),
            )),
            _ => Ok(()),
        }
    }

    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Root) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let (root, permit) =
            (self.options.root.clone(), self.readers.clone().acquire_owned().await);
        let work = tokio::task::spawn_blocking(move || (read(&root), permit));
        Ok(work.await.map_err(|_| Status::internal("reading the node's files failed"))?.0)
    }

    fn renewer(&self) -> Result<&Arc<Renewer>, Status> {
        self.renewer.as_ref().ok_or_else(|| {
            Status::permission_denied("its agent was started without --allow-renewal")
        })
    }
}

#[tonic::async_trait]
impl NodeAgent for Agent {
    async fn inspect_kubernetes_certificates(
        &self,
        request: Request<pb::InspectKubernetesCertificatesRequest>,
    ) -> Result<Response<pb::InspectKubernetesCertificatesResponse>, Status> {
        let pb::InspectKubernetesCertificatesRequest { role, node_name } = request.into_inner();
        self.check_addressee(&node_name)?;
        let role = wire::decode_role(role)
            .ok_or_else(|| Status::invalid_argument("give the node's role"))?;
        let scope = self.options.scope.clone();
        let renewer = self.renewer.clone().filter(|_| role == Role::ControlPlane);
        let own_name = self.options.node_name.as_ref().map_or(node_name, NodeName::to_string);
        let report_metadata = self.options.report_metadata;
        let inspect = move |root: &Root| {
            let mut inspection = scope.inspect(root, Some(role), Some(&own_name));
            if report_metadata {
                inspection.report.metadata = inspection.metadata();
            }
            if renewer.is_some_and(|renewer| {
                renewer.has_kubeadm() && renewer.check_renewable(&inspection).is_ok()
            }) {
                inspection.report.notes.push(Note::RenewalAllowed);
            }
            inspection
        };
        let inspection = self.read(inspect).await?;
        Ok(Response::new(wire::encode_report(&inspection.report)))
    }

    async fn export_admin_kubeconfig(
        &self,
        request: Request<pb::ExportAdminKubeconfigRequest>,
    ) -> Result<Response<pb::ExportAdminKubeconfigResponse>, Status> {
        self.check_addressee(&request.get_ref().node_name)?;
        if !self.options.allow_kubeconfig_export {
            return Err(Status::permission_denied(
                "its agent was started without --allow-kubeconfig-export",
            ));
        }
        let kubeconfig = self.read(|root| root.read(ADMIN_CONF)).await?;
        let kubeconfig = kubeconfig
            .map_err(|why| Status::not_found(format!("{ADMIN_CONF}: {}", why.explanation())))?;
        tracing::info!("gave admin.conf to the controller");
        Ok(Response::new(pb::ExportAdminKubeconfigResponse { kubeconfig }))
    }

    async fn survey_renewal(
        &self,
        request: Request<pb::SurveyRenewalRequest>,
    ) -> Result<Response<pb::SurveyRenewalResponse>, Status> {
        self.check_addressee(&request.get_ref().node_name)?;
        let survey = match self.renewer().cloned() {
            Ok(renewer) => self.read(move |_| renewer.survey()).await?,
            Err(refusal) => Err(Obstacle::new(EndReason::RenewalNotAllowed, refusal.message())),
        };
        Ok(Response::new(match survey {
            Ok(survey) => pb::SurveyRenewalResponse {
                inspection: Some(wire::encode_report(&survey.report)),
                restart_owed: survey.restart_owed,
                ..Default::default()
            },
            Err(Obstacle { reason, detail }) => pb::SurveyRenewalResponse {
                refusal: reason.to_string(),
                refusal_detail: detail,
                ..Default::default()
            },
        }))
    }

    async fn probe_control_plane(
        &self,
        request: Request<pb::ProbeControlPlaneRequest>,
    ) -> Result<Response<pb::ProbeControlPlaneResponse>, Status> {
        self.check_addressee(&request.get_ref().node_name)?;
        self.renewer()?;
        Ok(Response::new(crate::steps::probe::control_plane(&self.options.root).await))
    }

    async fn run_renewal(
        &self,
        request: Request<pb::RunRenewalRequest>,
    ) -> Result<Response<pb::RunRenewalResponse>, Status> {
        let request = request.into_inner();
        self.check_addressee(&request.node_name)?;
        let action =
            request.action.parse().map_err(|_| Status::invalid_argument("unknown action"))?;
        let id = &request.operation_id;
        // It becomes the name of a directory.
        let is_plain =
            |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        if !(1..=64).contains(&id.len()) || !id.bytes().all(is_plain) {
            return Err(Status::invalid_argument("an operation id is 1 to 64 of a-z, 0-9 and '-'"));
        }
        let state = self.renewer()?.run(id, action, Timestamp::from_seconds(request.expires_at));
        state.map(Response::new).map_err(|error| Status::internal(format!("{error:#}")))
    }
}
