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
    helm.envs(kubernetes.map(|it| ("KUBECONFIG", it.admin())));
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
    controller
        .args(arguments.iter().map(|it| if it.ends_with("/config.yaml") { &config } else { it }));
    controller
        .env("KUBECONFIG", kubeconfig)
        .env("POD_NAMESPACE", NAMESPACE)
        .env("NOTAFTER_DATABASE_URL", bed.postgres.url());

    if let Some(webhooks) = kubernetes.get(WEBHOOKS)["webhooks"].as_array() {
        let secret = kubernetes.get(&format!("{core}/secrets/notafter-webhook-tls"));
        for file in ["tls.crt", "tls.key"] {
            write(
                bed.at(&format!("webhook/{file}")),
                STANDARD.decode(secret["data"][file].as_str().unwrap()).unwrap(),
            );
        }
        let port = free_port();
        controller.words(&format!(
            "--set webhook.listen=127.0.0.1:{port} --set webhook.tlsDir={}",
            bed.at("webhook")
        ));
        // There are no Services here. The certificate is also valid for localhost, as port-forward needs.
        let mut webhooks = webhooks.clone();
        for config in webhooks.iter_mut().map(|hook| &mut hook["clientConfig"]) {
            let path = config["service"].take()["path"].take();
            config["url"] = format!("https://localhost:{port}{}", path.as_str().unwrap()).into();
        }
        kubernetes.patch(WEBHOOKS, json!({"webhooks": webhooks}));
    }
    controller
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
