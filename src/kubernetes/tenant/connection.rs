//! A client from a kubeconfig that we don't trust. kube never sees the file, only what
//! [`tenant_kubeconfig::check`] takes from it.

use std::sync::Arc;

use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::legacy,
    rt::{TokioExecutor, TokioTimer},
};
use kube::{Client, Config, client::ConfigExt};
use notafter_formats::{
    lifetimes,
    tenant_kubeconfig::{self, Access, Certificates, Rejection},
};
use notafter_model::fleet::objects::{Condition, ObjectKind};
use notafter_transport::{clock, tls};
use rustls::{
    ClientConfig, InconsistentKeys,
    sign::{CertifiedKey, SingleCertAndKey},
};
use rustls_pki_types::{PrivateKeyDer, ServerName};
use tower::{BoxError, ServiceBuilder, service_fn};

use super::{route::Route, size_limit::SizeLimit, trust::Trust};
use crate::kubernetes::management::{CONNECT_TIMEOUT, READ_TIMEOUT, RESPONSE_TIMEOUT};

pub struct Connection {
    pub client: Client,
    /// Those of the kubeconfig's parts that have a date.
    pub credentials: Vec<(ObjectKind, Condition)>,
    pub trust: Arc<Trust>,
    /// Of the kubeconfig's server.
    pub host: String,
}

impl Connection {
    /// Runs, reads and dials nothing.
    pub fn new(file: &[u8], route: Route) -> Result<Self, Rejection> {
        Self::with(tenant_kubeconfig::check(file)?, route)
    }

    pub fn with(access: Access, route: Route) -> Result<Self, Rejection> {
        let credentials = credentials(&access);
        let Access { server, tls_server_name, authorities, identity, token } = access;
        let unusable = |field| Rejection::malformed(field, "it can't be used");
        let trust = Arc::new(
            Trust::new(authorities).ok_or_else(|| unusable("certificate-authority-data"))?,
        );

        let mut https = HttpsConnectorBuilder::new()
            .with_tls_config(tls_config(trust.clone(), identity)?)
            .https_only();
        if let Some(name) = tls_server_name {
            let name = ServerName::try_from(name).map_err(|_| unusable("tls-server-name"))?;
            https = https.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        let tcp = service_fn(move |server| Box::pin(route.clone().connect(server)));
        let mut connector = TimeoutConnector::new(https.enable_http1().wrap_connector(tcp));
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        connector.set_read_timeout(Some(READ_TIMEOUT));
        connector.set_reset_reader_on_write(true);

        let host = server.host().unwrap_or_default().to_owned();
        let mut config = Config::new(server);
        config.auth_info.token = token.map(Into::into);
        let service = ServiceBuilder::new()
            .layer_fn(SizeLimit)
            .timeout(RESPONSE_TIMEOUT)
            .layer(config.base_uri_layer())
            .option_layer(config.auth_layer().map_err(|_| unusable("token"))?)
            .map_err(BoxError::from)
            .service(
                legacy::Client::builder(TokioExecutor::new())
                    .pool_timer(TokioTimer::new())
                    .build(connector),
            );
        Ok(Self { client: Client::new(service, "default"), credentials, trust, host })
    }
}

fn credentials(access: &Access) -> Vec<(ObjectKind, Condition)> {
    let authorities =
        access.authorities.as_ref().map(|bundle| lifetimes::of_bundle(bundle, clock::now()));
    let client = access.identity.as_ref().map(|(chain, _)| lifetimes::of_chain(chain));
    let token = access.token.as_deref().and_then(lifetimes::of_token).map(Condition::Dated);
    let parts = [
        (ObjectKind::KubeconfigCa, authorities),
        (ObjectKind::KubeconfigClient, client),
        (ObjectKind::KubeconfigToken, token),
    ];
    parts.into_iter().filter_map(|(kind, condition)| Some((kind, condition?))).collect()
}

fn tls_config(
    trust: Arc<Trust>,
    identity: Option<(Certificates, PrivateKeyDer<'static>)>,
) -> Result<ClientConfig, Rejection> {
    let provider = Arc::new(tls::provider());
    let builder =
        ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
    let builder = builder
        .expect("the provider has both versions")
        .dangerous()
        .with_custom_certificate_verifier(trust);
    let Some((chain, key)) = identity else { return Ok(builder.with_no_client_auth()) };

    let bad_key = |why| Rejection::malformed("client-key-data", why);
    let key =
        provider.key_provider.load_private_key(key).map_err(|_| bad_key("it can't be used"))?;
    let identity = CertifiedKey::new(chain, key);
    // Any other error only says that rustls can't parse the certificate, as with version 1, which
    // the API server accepts.
    if identity.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
        return Err(bad_key("it is not the client certificate's key"));
    }
    Ok(builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))))
}
