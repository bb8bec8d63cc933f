//! A host of three crates: the loader, the registry and the tool bridge.
//!
//! `cargo run -p rpi-ext-tools --example slim_host -- LIBRARY TOOL JSON`

use std::error::Error;
use std::sync::Arc;

use rpi_agent::AgentToolResult;
use rpi_ext_loader::{Loader, Sources};
use rpi_ext_tools::{PluginToolAdapter, ToolCallContext};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [library, name, json] = arguments.as_slice() else {
        return Err("usage: slim_host LIBRARY TOOL JSON".into());
    };

    let session = Loader::default().session(&Sources::new().file(library));
    if let Some(failure) = session.report().failed.first() {
        return Err(failure.to_string().into());
    }
    let tools = PluginToolAdapter::from_session(&session, &ToolCallContext::new("."));
    let tool = tools
        .iter()
        .find(|tool| tool.label() == name)
        .ok_or("no such tool")?;

    let progress = Arc::new(|partial: AgentToolResult| eprintln!("{:?}", partial.content));
    let result = tool
        .execute("call-1", json.parse()?, Default::default(), progress)
        .await?;
    println!("{:?}", result.content);
    Ok(())
}
