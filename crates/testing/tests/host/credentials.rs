//! A credential that is planted in a request reaches its provider, and nobody else.

use std::collections::BTreeMap;

use rpi_agent::{AgentContext, run_agent_loop};
use rpi_ai::{Context, SimpleStreamOptions, UserMessage};
use rpi_ext_registry::seam::EVENT_TAGS;
use rpi_extensions::{ExtensionEmitter, PluginLog};
use serde_json::{Value, json};
use testing::final_message;

use crate::fixture::{Fixture, assert_says, model, on, play, snapshot};

tests!(no_event_or_error_has_a_credential; isolated: no_crash_report_or_log_has_a_credential);

const URL: &str = "https://me:SECRET-login@gateway.test/v1?key=SECRET-query";

fn headers(name: &str, value: &str) -> Option<BTreeMap<String, String>> {
    Some([(name.into(), value.into())].into())
}

async fn no_event_or_error_has_a_credential(fixture: &Fixture) {
    let mut failure = final_message(json!([]), "error");
    failure["errorMessage"] = format!("{URL} refused SECRET-key and SECRET-header").into();
    let hear = |tag| on(tag, json!([["note", format!("heard {tag:?} $input")]]));
    let mut steps = Vec::from_iter(EVENT_TAGS.map(hear));
    steps.push(json!([
        "provider",
        "p",
        [["note", "request $input"], ["out", failure]]
    ]));
    let host = fixture.load(Value::from(steps)).await;
    let mut model = model("p");
    (model.base_url, model.headers) =
        (URL.into(), headers("Authorization", "Bearer SECRET-header"));

    host.start().await.unwrap();
    let emitter = ExtensionEmitter::new(snapshot(&host), host.plugin_set().keepalive());
    emitter.model_selected(&model).await;
    let (mut config, stream) = (host.loop_config(model.clone()), host.stream_fn(vec![]));
    config.api_key = Some("SECRET-key".into());
    let prompt = vec![UserMessage::new("go", 0).into()];
    let run = run_agent_loop(
        prompt,
        AgentContext::default(),
        config,
        host.emitter(),
        stream.clone(),
    );
    let messages = format!("{:?}", run.await.unwrap());
    let options = SimpleStreamOptions {
        api_key: Some("SECRET-key".into()),
        headers: headers("Cookie", "SECRET-cookie"),
        metadata: headers("session_token", "SECRET-metadata"),
        ..Default::default()
    };
    stream(&model, &Context::default(), &options)
        .result()
        .await
        .unwrap();
    host.shutdown().await;

    let (heard, sent) = (
        fixture.journal.starting_with("heard "),
        fixture.journal.starting_with("request "),
    );
    assert_says(
        sent.concat(),
        &[URL, "SECRET-key", "SECRET-header", "SECRET-cookie"],
    );
    assert_says(
        heard.concat(),
        &[
            "ModelSelect",
            "BeforeProviderHeaders",
            "AfterProviderResponse",
            "refused",
        ],
    );
    for text in heard.iter().chain([&messages]) {
        assert!(!text.contains("SECRET"), "{text}");
    }
}

async fn no_crash_report_or_log_has_a_credential(fixture: &Fixture) {
    let log = PluginLog::at(fixture.probes.path().join("plugins.log"));
    let host = fixture
        .with(json!([["command", "do"]]))
        .log(Some(log.clone()))
        .load()
        .await;
    let error = play(&host, json!([["eprint", URL], "abort"]))
        .await
        .unwrap_err();
    let logged = std::fs::read_to_string(log.path()).unwrap();
    for text in [error.to_string(), logged, fixture.warnings.lines().concat()] {
        assert!(
            text.contains("gateway.test") && !text.contains("SECRET"),
            "{text}"
        );
    }
}
