//! An `ExtensionHost` with published plugins, in a process of its own.

use std::env;
use std::sync::Arc;

use rpi_ai::Content;
use rpi_extensions::{Discovery, ExtensionHost, MemoryHost};
use serde_json::Value;
use tokio::runtime::Runtime;
use xtask::corpus::Published;

use crate::home::{Case, Exit, Home, assert_holds};

const IS_CHILD: &str = "CORPUS_CHILD";

pub(crate) struct Embedder {
    pub(crate) host: ExtensionHost,
    pub(crate) memory: Arc<MemoryHost>,
}

/// Runs `test` on a started host that has `plugins`.
pub(crate) fn embed(case: Case, plugins: &[Published], test: impl AsyncFnOnce(Embedder)) {
    in_scratch_home(case, plugins, async || test(Embedder::start().await).await);
}

/// Runs the calling test again in a scratch home that has `plugins`, and there runs `test`.
///
/// A plugin in process has that process's home, working directory and signal handlers.
pub(crate) fn in_scratch_home(case: Case, plugins: &[Published], test: impl AsyncFnOnce()) {
    if env::var_os(IS_CHILD).is_some() {
        return Runtime::new().unwrap().block_on(test());
    }
    let home = Home::new(case.is_isolated);
    plugins
        .iter()
        .for_each(|&plugin| home.add_published(plugin));
    let (_, name) = case.path.split_once("::").unwrap();
    let mut child = home.limited(&env::current_exe().unwrap());
    child
        .env(IS_CHILD, "1")
        .env(
            "RPI_EXT_TEST_PLUGINS",
            testing::plugin("probe").parent().unwrap(),
        )
        .args(["--ignored", "--nocapture", "--exact", name]);
    assert_holds(&Exit::of(&mut child).answer(), &["ok. 1 passed"]);
}

impl Embedder {
    async fn start() -> Self {
        let memory = Arc::new(MemoryHost::new(
            env::current_dir().unwrap().to_str().unwrap(),
        ));
        let host = ExtensionHost::builder()
            .discover(Discovery::from_env().unwrap())
            .actions(memory.clone())
            .load()
            .await;
        host.start().await.unwrap();
        Self { host, memory }
    }

    pub(crate) async fn reload(&self) {
        assert_eq!(self.host.reload().await.problems(), [""; 0]);
    }

    pub(crate) async fn tool(&self, name: &str, arguments: Value) -> String {
        let tools = self.host.tools();
        let tool = tools.iter().find(|tool| tool.label() == name);
        let tool =
            tool.unwrap_or_else(|| panic!("no `{name}`: {:?}", self.host.report().problems()));
        let result = tool.execute("call", arguments, Default::default(), Arc::new(|_| ()));
        Content::text_only(&result.await.unwrap().into_content(), "\n")
    }

    /// The text that a slash command shows.
    pub(crate) fn command(&self, name: &str, args: &str) -> String {
        let snapshot = self.host.plugin_set().snapshot_arc().unwrap();
        let output = snapshot.command(name).unwrap().call(args).unwrap();
        output["text"].as_str().unwrap().to_owned()
    }
}
