//! The node agent. It answers the controller alone, and changes nothing that its flags do not allow.

mod dial_out;
pub mod enrolment;

use std::{net::SocketAddr, path::Path, sync::Arc};

use anyhow::ensure;
use notafter_model::{
    fleet::names::NodeName,
    operations::{Consent, EndReason, Obstacle, Order},
    text,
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
    wire::{self, repairs},
};
use tokio::sync::Semaphore;
use tonic::{Request, Response, Status, service::Routes};

use self::enrolment::Joining;
use crate::{
    host::root::Root,
    inspect::{ADMIN_CONF, Scope},
    steps::{Permits, Runner},
};

const MAX_CONNECTIONS: usize = 768;
/// The largest holds three CAs.
const MAX_REQUEST_BYTES: usize = 32 << 10;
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
    pub permits: Permits,
    pub allow_kubeconfig_export: bool,
}

struct Agent {
    options: Options,
    is_enrolled: bool,
    /// Set if any change is allowed.
    runner: Option<Arc<Runner>>,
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
    let runner = match options.permits.clone() {
        permits if permits.consents.is_empty() => None,
        permits => Some(Runner::start(root.clone(), scope.clone(), permits).await?),
    };
    let is_enrolled = matches!(identification, Identification::Enrolment(_));
    let agent =
        Agent { options, is_enrolled, runner, readers: Arc::new(Semaphore::new(MAX_READERS)) };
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

    fn runner(&self, consent: Consent) -> Result<Arc<Runner>, Status> {
        let allowed = self.runner.clone().filter(|runner| runner.allows(consent));
        allowed.ok_or_else(|| Status::permission_denied(consent.refusal()))
    }

    fn admit(&self, step: &pb::RunRenewalRequest) -> Result<(Arc<Runner>, Order), Status> {
        let order = repairs::decode_order(step).map_err(Status::invalid_argument)?;
        if !order.consent.covers(order.action) {
            return Err(Status::permission_denied(order.action.consent().refusal()));
        }
        Ok((self.runner(order.consent)?, order))
    }
}

fn internal(error: anyhow::Error) -> Status {
    Status::internal(format!("{error:#}"))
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
        let runner = self.runner.clone();
        let own_name = self.options.node_name.as_ref().map_or(node_name, NodeName::to_string);
        let report_metadata = self.options.report_metadata;
        let inspect = move |root: &Root| {
            let mut inspection = scope.inspect(root, Some(role), Some(&own_name));
            if report_metadata {
                inspection.report.metadata = inspection.metadata();
            }
            if let Some(runner) = runner {
                let notes = runner.consents_to_note(&inspection, role);
                inspection.report.notes.extend(notes);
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
        let survey = match self.runner(Consent::Renewal) {
            Ok(runner) => self.read(move |_| runner.survey()).await?,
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

    async fn survey_repair(
        &self,
        request: Request<pb::SurveyRepairRequest>,
    ) -> Result<Response<pb::SurveyRepairResponse>, Status> {
        let pb::SurveyRepairRequest { node_name, consent } = request.into_inner();
        self.check_addressee(&node_name)?;
        let consent = consent.parse().map_err(|_| Status::invalid_argument("unknown consent"))?;
        let survey = match self.runner(consent) {
            Ok(runner) if consent == Consent::KeyRotation => runner.survey_rotation().await,
            Ok(runner) => {
                self.read(move |_| runner.survey_certificates(consent, &node_name)).await?
            }
            Err(refusal) => Err(Obstacle::new(EndReason::NotAllowed, refusal.message())),
        };
        Ok(Response::new(repairs::encode_survey(survey)))
    }

    async fn probe_control_plane(
        &self,
        request: Request<pb::ProbeControlPlaneRequest>,
    ) -> Result<Response<pb::ProbeControlPlaneResponse>, Status> {
        self.check_addressee(&request.get_ref().node_name)?;
        if self.runner.is_none() {
            return Err(Status::permission_denied(Consent::Renewal.refusal()));
        }
        Ok(Response::new(crate::steps::probe::control_plane(&self.options.root).await))
    }

    async fn run_renewal(
        &self,
        request: Request<pb::RunRenewalRequest>,
    ) -> Result<Response<pb::RunRenewalResponse>, Status> {
        let request = request.into_inner();
        self.check_addressee(&request.node_name)?;
        let (runner, order) = self.admit(&request)?;
        let status = runner.run(&order, &request.parcel).map_err(internal)?;
        Ok(Response::new(repairs::encode_status(status)))
    }

    async fn supply(
        &self,
        request: Request<pb::SupplyRequest>,
    ) -> Result<Response<pb::SupplyResponse>, Status> {
        let pb::SupplyRequest { node_name, step, request } = request.into_inner();
        self.check_addressee(&node_name)?;
        let (runner, order) = self.admit(&step.unwrap_or_default())?;
        let parcel = self.read(move |_| runner.supply(&order, &request)).await?;
        Ok(Response::new(pb::SupplyResponse { parcel: parcel.map_err(internal)? }))
    }
}
