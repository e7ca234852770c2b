//! The real helm, and a controller run as the chart would run it.

use std::process::Command;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::{
    checkout,
    controller::{Bed, Controller},
    each, free_port,
    kubernetes::Kubernetes,
    process::{Ran, Run, command, notafter},
    wait_until, write,
};

pub const NAMESPACE: &str = "notafter";
pub const WEBHOOKS: &str =
    "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/notafter-notafter";

/// `values` go to helm on its standard input.
pub fn helm(words: &str, chart: &str, values: &Value, kubernetes: Option<&Kubernetes>) -> Ran {
    let mut helm = command("helm");
    helm.envs(kubernetes.map(|cluster| ("KUBECONFIG", cluster.admin())));
    helm.words(words)
        .arg(checkout(&format!("chart/{chart}")))
        .args(["--namespace", NAMESPACE, "--values", "-"])
        .feed(&values.to_string())
}

pub fn render(chart: &str, values: &Value) -> Vec<Value> {
    serde_saphyr::from_multiple(&helm("template notafter", chart, values, None).ok()).unwrap()
}

/// Installs the controller's chart, and gives the command of its container: the rendered arguments,
/// environment and settings, with the rights of its ServiceAccount. The webhooks lead to it.
pub fn install(kubernetes: &Kubernetes, bed: &Bed, values: &Value) -> Command {
    helm("upgrade --install --create-namespace notafter", "controller", values, Some(kubernetes))
        .ok();
    kubernetes.wait_for_crds();
    let core = format!("/api/v1/namespaces/{NAMESPACE}");
    let deployment =
        kubernetes.get(&format!("/apis/apps/v1/namespaces/{NAMESPACE}/deployments/notafter"));
    let pod = &deployment["spec"]["template"]["spec"];
    let config = kubernetes.get(&format!("{core}/configmaps/nvke-controller-config"));
    let config = write(bed.at("config.yaml"), config["data"]["config.yaml"].as_str().unwrap());
    let kubeconfig = write(
        bed.at("account.json"),
        kubernetes.kubeconfig_of(NAMESPACE, pod["serviceAccountName"].as_str().unwrap()),
    );

    let mut controller = notafter();
    let arguments = each(&pod["containers"][0]["args"], "");
    controller.args(
        arguments.iter().map(|word| if word.ends_with("/config.yaml") { &config } else { word }),
    );
    controller
        .env("KUBECONFIG", kubeconfig)
        .env("POD_NAMESPACE", NAMESPACE)
        .env("NOTAFTER_DATABASE_URL", bed.postgres.url());

    serve_webhooks(kubernetes, bed, "notafter-webhook", &mut controller);
    controller
}

/// Runs the container of the webhooks' own Deployment, with its ServiceAccount and no database.
pub fn run_webhooks(kubernetes: &Kubernetes, bed: &Bed) -> Controller {
    const NAME: &str = "notafter-admission";
    let deployment =
        kubernetes.get(&format!("/apis/apps/v1/namespaces/{NAMESPACE}/deployments/{NAME}"));
    let pod = &deployment["spec"]["template"]["spec"];
    let account = kubernetes.kubeconfig_of(NAMESPACE, pod["serviceAccountName"].as_str().unwrap());
    let mut command = notafter();
    command.args(each(&pod["containers"][0]["args"], ""));
    command.env("KUBECONFIG", write(bed.at("admission.json"), account));
    serve_webhooks(kubernetes, bed, NAME, &mut command);
    Controller::launch(&mut command, "")
}

/// There are no Services here, so the webhooks that name this one get the command's own address.
/// The certificate is also valid for localhost, as port-forward needs.
fn serve_webhooks(kubernetes: &Kubernetes, bed: &Bed, service: &str, command: &mut Command) {
    let Value::Array(mut webhooks) = kubernetes.get(WEBHOOKS)["webhooks"].clone() else { return };
    let secret = kubernetes.get(&format!("/api/v1/namespaces/{NAMESPACE}/secrets/{service}-tls"));
    for file in ["tls.crt", "tls.key"] {
        let pem = STANDARD.decode(secret["data"][file].as_str().unwrap()).unwrap();
        write(bed.at(&format!("{service}/{file}")), pem);
    }
    let port = free_port();
    command.args(["--set", &format!("webhook.listen=127.0.0.1:{port}")]);
    command.args(["--set", &format!("webhook.tlsDir={}", bed.at(service))]);
    let configs = webhooks.iter_mut().map(|hook| &mut hook["clientConfig"]);
    for config in configs.filter(|config| config["service"]["name"] == service) {
        let path = config["service"].take()["path"].take();
        config["url"] = format!("https://localhost:{port}{}", path.as_str().unwrap()).into();
    }
    kubernetes.patch(WEBHOOKS, json!({"webhooks": webhooks}));
}

pub fn run(kubernetes: &Kubernetes, bed: &Bed, values: &Value) -> Controller {
    bed.launch(&mut install(kubernetes, bed, values)).ready()
}

/// The API server takes a moment to start calling a webhook.
pub fn wait_for_webhook(
    kubernetes: &Kubernetes,
    collection: &str,
    object: &Value,
    is_mutated: impl Fn(&Value) -> bool,
) {
    let dry_run = || {
        kubernetes
            .request(
                reqwest::Method::POST,
                &format!("{collection}?dryRun=All"),
                Some(object.clone()),
            )
            .1
    };
    wait_until("the webhook", || is_mutated(&dry_run()));
}
