//! The rows of the table.

use super::Host;

pub(super) struct Row {
    pub(super) name: &'static str,
    /// `BENCHMARK`, or `BENCHMARK:FIGURE` for one that gives several.
    pub(super) figure: &'static str,
    /// The benchmark that does the same work with no host in the way.
    pub(super) floor: Option<&'static str>,
    hosts: &'static [Host],
}

impl Row {
    /// The benchmarks that it needs, each with its host.
    pub(super) fn runs(&self) -> impl Iterator<Item = (&'static str, Host)> {
        let benchmark = self.figure.split(':').next().unwrap_or_default();
        let runs = self.hosts.iter().map(move |host| (benchmark, *host));
        runs.chain(self.floor.map(|floor| (floor, Host::Ours)))
    }

    const fn floor(mut self, benchmark: &'static str) -> Self {
        self.floor = Some(benchmark);
        self
    }

    /// Runs the benchmark on these hosts alone.
    const fn only(mut self, hosts: &'static [Host]) -> Self {
        self.hosts = hosts;
        self
    }
}

const fn row(name: &'static str, figure: &'static str) -> Row {
    Row {
        name,
        figure,
        floor: None,
        hosts: &[Host::Published, Host::Ours, Host::Isolated],
    }
}

const OURS: &[Host] = &[Host::Ours, Host::Isolated];
const ISOLATED: &[Host] = &[Host::Isolated];

#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    row("`rpi -p` with 12 published plugins", "rpi/print:time"),
    row("Wake tool, done on first poll", "tool/wake").floor("tool/hop"),
    row("Polled tool, done on first poll", "tool/polled").floor("tool/hop"),
    row("1,000 ready steps with partials, polled", "tool/polled_steps"),
    row("1,000 ready steps with partials, wake", "tool/wake_steps"),
    row("Delay of a polled tool, ready after 200 µs", "tool/delay"),
    row("Longest delay of one call, ready after 50 ms to 3 s", "idle/lateness:alone"),
    row("Delay of 60 such calls at once: mean", "idle/lateness:share"),
    row("Delay of 60 such calls at once: longest", "idle/lateness:longest"),
    row("1 MiB of arguments", "tool/arguments").floor("tool/arguments_serde"),
    row("1 MiB of result", "tool/result").floor("tool/result_serde"),
    row("1,000 idle polled calls: started", "idle/polled_1000:started"),
    row("1,000 idle polled calls: threads", "idle/polled_1000:threads"),
    row("1,000 idle polled calls: CPU", "idle/polled_1000:cpu"),
    row("1,000 idle polled calls: another tool", "idle/polled_1000:other_tool"),
    row("10,000 idle polled calls: started", "idle/polled_10000:started"),
    row("10,000 idle wake calls: started", "idle/wake_10000:started"),
    row("10,000 idle wake calls: memory of each", "idle/wake_10000:memory"),
    row("10,000 idle wake calls: CPU", "idle/wake_10000:cpu"),
    row("Emit a text delta, no subscriber", "emit/unheard_delta").floor("emit/discarded_delta"),
    row("Emit a 100 KB message, no subscriber", "emit/unheard_message").floor("emit/discarded_message"),
    row("A delta that 1 handler hears", "emit/heard_delta_1"),
    row("A delta that 10 handlers of a plugin hear", "emit/heard_delta_10"),
    row("A 100 KB message that a handler hears", "emit/heard_message_1"),
    row("A 100 KB message that 10 handlers hear", "emit/heard_message_10"),
    row("A provider's first chunk", "stream/first_chunk"),
    row("Stream 10,000 text deltas", "stream/text_10000"),
    row("Stream 100,000 text deltas", "stream/text_100000").floor("stream/native_100000"),
    row("Stream 100,000 text deltas: peak memory", "idle/stream_100000:peak"),
    row("Stream 100,000 text deltas: the same without code", "idle/stream_100000:data"),
    row("Stream 2,000 deltas that cannot merge", "stream/alternating_2000"),
    row("Stream 20,000 deltas that cannot merge", "stream/alternating_20000").floor("stream/native_20000"),
    row("2,000 of those in the agent loop", "stream/agent_2000"),
    row("20,000 of those in the agent loop", "stream/agent_20000"),
    row("Tool call in 100 deltas", "stream/arguments_100"),
    row("Tool call in 1,000 deltas", "stream/arguments_1000"),
    row("Provider request with a 1 MB context", "stream/request").floor("stream/request_serde"),
    row("`SetStatus` action", "tool/set_status"),
    row("Load 50 small plugins, with an empty cache", "load/host_50").floor("load/system_50"),
    row("Load 12 small plugins, with an empty cache", "load/host_12"),
    row("Load the same 12 again, in a new process", "load/again_12"),
    row("Idle worker: CPU", "idle/worker:cpu").only(ISOLATED),
    row("Idle worker: private memory", "idle/worker:memory").only(ISOLATED),
    row("1,000 idle workers: the host's added threads", "idle/workers_1000:threads").only(ISOLATED),
    row("1,000 idle workers: the host's descriptors for each", "idle/workers_1000:descriptors").only(ISOLATED),
    row("Close 1,000 workers", "idle/workers_1000:close").only(ISOLATED),
    row("A call without a sandbox", "sandbox/cost:call").only(ISOLATED),
    row("The same call in a sandbox", "sandbox/cost:sandboxed_call").only(ISOLATED),
    row("A worker's start without a sandbox", "sandbox/cost:start").only(ISOLATED),
    row("The same start in a sandbox", "sandbox/cost:sandboxed_start").only(ISOLATED),
    row("`cargo check` of a tiny crate without a sandbox", "sandbox/lens:isolated").only(ISOLATED),
    row("The same check in a sandbox", "sandbox/lens:sandboxed").only(ISOLATED),
    row("Open a session", "session/open:open").only(OURS),
    row("Its first tool call", "session/open:first_call").only(OURS),
    row("An unused session: memory", "session/at_once:unused").only(ISOLATED),
    row("A session after one tool call: workers", "session/at_once:workers").only(ISOLATED),
    row("A session after one tool call: memory", "session/at_once:used").only(ISOLATED),
    row("Close sessions that have 1,000 workers", "session/at_once:close").only(ISOLATED),
    row("100 sessions that have each used 4 plugins: all memory", "session/hundred:memory").only(ISOLATED),
    row("10,000 sessions in turn: added memory", "session/in_turn:memory").only(ISOLATED),
    row("10,000 sessions in turn: added threads", "session/in_turn:threads").only(ISOLATED),
    row("10,000 sessions in turn: added descriptors", "session/in_turn:descriptors").only(ISOLATED),
];
