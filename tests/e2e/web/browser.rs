//! One tab of headless Chromium, driven through its DevTools pipe.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, Stdio},
    sync::mpsc,
    thread,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use notafter_testbed::{
    PATIENCE,
    controller::Controller,
    process::{Run, command},
    scratch_dir, temp_dir, wait_eq, wait_until, write,
};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const DESKTOP: u32 = 1280;
pub const PHONE: u32 = 360;
/// It reads its commands from descriptor 3, and answers on 4.
const LAUNCH: &str = r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#;
const FLAGS: &str = "--remote-debugging-pipe --no-sandbox --disable-gpu --disable-background-networking --hide-scrollbars";
/// The elements that reach out of the window or hide part of what they hold.
const CUT_OFF: &str =
    "[...document.querySelectorAll('body *:not(thead, thead *, .skip, input, select, svg *)')]
    .filter(part => part.getBoundingClientRect().right > document.documentElement.clientWidth + 1
        || (part.clientWidth > 0 && part.scrollWidth > part.clientWidth + 1))
    .map(part => part.outerHTML.slice(0, 200))";

pub struct Browser {
    process: Child,
    messages: mpsc::Receiver<Value>,
    session: Option<String>,
    last_id: u64,
    /// What the console has of scripts that failed, and of what the page's policy refused.
    complaints: Vec<Value>,
    _profile: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let profile = temp_dir();
        let mut launch = command("sh");
        launch.args(["-c", LAUNCH, "sh"]).words(FLAGS);
        launch.arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        launch.arg(format!("--user-data-dir={}", profile.path().display()));
        let mut process = launch.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (sender, messages) = mpsc::channel();
        let replies = BufReader::new(process.stdout.take().unwrap()).split(0).map_while(Result::ok);
        let mut replies = replies.map(|reply| serde_json::from_slice(&reply).unwrap());
        thread::spawn(move || replies.try_for_each(|reply| sender.send(reply)));

        let complaints = Vec::new();
        let mut browser =
            Self { process, messages, session: None, last_id: 0, complaints, _profile: profile };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attach = json!({"targetId": tab["targetId"], "flatten": true});
        let session = browser.call("Target.attachToTarget", attach)["sessionId"].take();
        browser.session = session.as_str().map(str::to_owned);
        browser.call("Log.enable", json!({}));
        browser.call("Runtime.enable", json!({}));
        browser.resize(DESKTOP);
        browser
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let mut request = json!({"id": self.last_id, "method": method, "params": params});
        if let Some(session) = &self.session {
            request["sessionId"] = session.as_str().into();
        }
        let pipe = self.process.stdin.as_mut().unwrap();
        pipe.write_all(format!("{request}\0").as_bytes()).unwrap();
        loop {
            let mut message = self.messages.recv_timeout(PATIENCE).expect("Chromium's answer");
            if message["id"] == self.last_id {
                return message["result"].take();
            }
            let is_refusal = message["params"]["entry"]["source"] == "security";
            if is_refusal || message["method"] == "Runtime.exceptionThrown" {
                self.complaints.push(message);
            }
        }
    }

    /// Null while another page is being loaded.
    #[track_caller]
    pub fn evaluate(&mut self, script: &str) -> Value {
        let request = json!({"expression": script, "returnByValue": true});
        let mut reply = self.call("Runtime.evaluate", request);
        assert!(reply["exceptionDetails"].is_null(), "{script}: {reply}");
        assert_eq!(self.complaints, [Value::Null; 0]);
        reply["result"]["value"].take()
    }

    #[track_caller]
    fn leave(&mut self, script: &str) {
        self.evaluate(&format!("window.isLeft = true; {script}"));
        let is_loaded = "!window.isLeft && document.readyState == 'complete'";
        wait_until("the next page", || self.evaluate(is_loaded) == true);
    }

    pub fn open(&mut self, controller: &Controller, path: &str) {
        self.open_at(&controller.web, path);
    }

    pub fn open_at(&mut self, address: &str, path: &str) {
        self.leave(&format!("location.href = {}", json!(format!("http://{address}{path}"))));
    }

    /// Clicks the first link or button within `selector` that has these words.
    #[track_caller]
    pub fn follow(&mut self, selector: &str, words: &str) {
        let within = json!(format!("{selector} :is(a, button)"));
        let all = format!("[...document.querySelectorAll({within})]");
        self.leave(&format!(
            "{all}.find(link => link.textContent.includes({})).click()",
            json!(words)
        ));
    }

    /// The words of each element, as they are shown.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let words = "(part.innerText ?? part.textContent).replace(/\\s+/g, ' ').trim()";
        let texts = self.evaluate(&format!("{all}.map(part => {words})"));
        serde_json::from_value(texts).unwrap_or_default()
    }

    pub fn text(&mut self, selector: &str) -> String {
        self.texts(selector).join("\n")
    }

    #[track_caller]
    pub fn shows(&mut self, selector: &str, phrases: &[&str]) {
        let text = self.text(selector);
        for phrase in phrases {
            assert!(text.contains(phrase), "no {phrase:?} in {selector}: {text}");
        }
    }

    /// With no reload. The page asks at once, as when someone comes back to its tab.
    #[track_caller]
    pub fn comes_to_show(&mut self, selector: &str, phrase: &str) {
        let shown = || {
            self.evaluate("document.dispatchEvent(new Event('visibilitychange'))");
            let text = self.text(selector);
            if text.contains(phrase) { phrase.to_owned() } else { text }
        };
        wait_eq(shown, phrase);
    }

    pub fn resize(&mut self, width: u32) {
        let screen =
            json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", screen);
    }

    /// Leaves a picture of the page at both widths, and fails if either cuts anything off.
    #[track_caller]
    pub fn fits_every_screen(&mut self, name: &str) {
        for (width, suffix) in [(PHONE, "-phone"), (DESKTOP, "")] {
            self.resize(width);
            self.screenshot(&format!("{name}{suffix}"));
            assert_eq!(self.evaluate(CUT_OFF), json!([]), "{name} at {width}");
        }
    }

    pub fn screenshot(&mut self, name: &str) {
        let clip = self.evaluate(
            "({x: 0, y: 0, scale: 1, width: innerWidth, height: Math.min(document.body.scrollHeight, 2600)})",
        );
        let request = json!({"clip": clip, "captureBeyondViewport": true});
        let picture = self.call("Page.captureScreenshot", request);
        let png = STANDARD.decode(picture["data"].as_str().unwrap()).unwrap();
        write(scratch_dir().join(format!("screenshots/{name}.png")), png);
    }
}

impl Drop for Browser {
    /// It exits when its pipe closes, which waiting does first.
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}
