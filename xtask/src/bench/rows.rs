//! The rows of the table, and their targets.

use super::Host;
use Target::{AtLeast, AtMost, Faster, NearFloor, NearInProcess, TenTimes};

#[derive(Clone, Copy)]
pub(super) enum Target {
    /// Than the published host, by this factor.
    Faster(f64),
    /// In the figure's unit.
    AtMost(f64),
    AtLeast(f64),
    /// Within this factor.
    NearFloor(f64),
    NearInProcess(f64),
    /// Linear: ten times the work of this benchmark, in about ten times the time.
    TenTimes(&'static str),
}

pub(super) struct Row {
    pub(super) name: &'static str,
    /// `BENCHMARK`, or `BENCHMARK:FIGURE` for one that gives several.
    pub(super) figure: &'static str,
    pub(super) floor: Option<&'static str>,
    pub(super) in_process: &'static [Target],
    pub(super) isolated: &'static [Target],
}

impl Row {
    /// The benchmarks that it needs, each with its host.
    pub(super) fn runs(&self) -> Vec<(&'static str, Host)> {
        let benchmark = self.figure.split(':').next().unwrap_or_default();
        let mut runs = vec![(benchmark, Host::Isolated)];
        if benchmark != "idle/worker" {
            runs.extend([(benchmark, Host::Published), (benchmark, Host::Ours)]);
        }
        runs.extend(self.floor.map(|floor| (floor, Host::Ours)));
        runs.extend(self.in_process.iter().filter_map(|target| match target {
            TenTimes(shorter) => Some((*shorter, Host::Ours)),
            _ => None,
        }));
        runs
    }

    const fn floor(mut self, benchmark: &'static str) -> Self {
        self.floor = Some(benchmark);
        self
    }

    const fn isolated(mut self, targets: &'static [Target]) -> Self {
        self.isolated = targets;
        self
    }
}

const fn row(name: &'static str, figure: &'static str, in_process: &'static [Target]) -> Row {
    Row {
        name,
        figure,
        floor: None,
        in_process,
        isolated: &[],
    }
}

const MILLISECOND: f64 = 1e6;
/// One tick of the kernel's clock while the benchmark watches.
const NO_CPU: Target = AtMost(0.005);

#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    row("Wake tool, done on first poll", "tool/wake", &[Faster(2.5)])
        .floor("tool/hop").isolated(&[NearInProcess(4.0)]),
    row("Polled tool, done on first poll", "tool/polled", &[Faster(1.0)])
        .floor("tool/hop").isolated(&[NearInProcess(4.0)]),
    row("1,000 ready steps with partials, polled", "tool/polled_steps", &[Faster(100.0)]),
    row("1,000 ready steps with partials, wake", "tool/wake_steps", &[Faster(8.0)]),
    row("Delay of a polled tool, ready after 200 µs", "tool/delay", &[Faster(5.0)]),
    row("Delay, ready after 50 ms to 3 s: mean", "idle/lateness:share", &[AtMost(5.0)]),
    row("Delay, ready after 50 ms to 3 s: longest", "idle/lateness:longest", &[AtMost(50.0 * MILLISECOND)]),
    row("1 MiB of arguments", "tool/arguments", &[Faster(2.0)]).floor("tool/arguments_serde"),
    row("1 MiB of result", "tool/result", &[Faster(2.0)]).floor("tool/result_serde"),
    row("1,000 idle polled calls: started", "idle/polled_1000:started", &[AtLeast(1000.0)]),
    row("1,000 idle polled calls: threads", "idle/polled_1000:threads", &[]),
    row("1,000 idle polled calls: CPU", "idle/polled_1000:cpu", &[AtMost(0.3)]),
    row("1,000 idle polled calls: another tool", "idle/polled_1000:other_tool", &[AtMost(MILLISECOND)]),
    row("10,000 idle polled calls: started", "idle/polled_10000:started", &[AtLeast(10_000.0)]),
    row("10,000 idle wake calls: started", "idle/wake_10000:started", &[AtLeast(10_000.0)]),
    row("10,000 idle wake calls: memory of each", "idle/wake_10000:memory", &[AtMost(5.0 * 1024.0)]),
    row("10,000 idle wake calls: CPU", "idle/wake_10000:cpu", &[NO_CPU]),
    row("Emit a text delta, no subscriber", "emit/unheard_delta", &[Faster(15.0)])
        .floor("emit/discarded_delta"),
    row("Emit a 100 KB message, no subscriber", "emit/unheard_message", &[Faster(200.0)])
        .floor("emit/discarded_message"),
    row("Emit a delta until a handler has had it", "emit/heard_delta", &[Faster(2.0)]),
    row("Stream 10,000 text deltas", "stream/text_10000", &[]).isolated(&[Faster(1.0)]),
    row("Stream 100,000 text deltas", "stream/text_100000", &[Faster(2.5), TenTimes("stream/text_10000")])
        .floor("stream/native_100000").isolated(&[Faster(1.0)]),
    row("Stream 20,000 deltas that cannot merge", "stream/alternating_20000", &[TenTimes("stream/alternating_2000")])
        .floor("stream/native_20000"),
    row("The same in the agent loop", "stream/agent_20000", &[TenTimes("stream/agent_2000")]),
    row("Tool call in 1,000 deltas", "stream/arguments_1000", &[Faster(20.0), TenTimes("stream/arguments_100")])
        .isolated(&[Faster(1.0)]),
    row("Provider request with a 1 MB context", "stream/request", &[Faster(2.0)])
        .floor("stream/request_serde"),
    row("`SetStatus` action", "tool/set_status", &[Faster(20.0)]),
    row("Load 50 small plugins", "load/host_50", &[NearFloor(1.5)]).floor("load/system_50"),
    row("Load 12 small plugins", "load/host_12", &[]).isolated(&[AtMost(100.0 * MILLISECOND)]),
    row("Idle worker: CPU", "idle/worker:cpu", &[]).isolated(&[NO_CPU]),
    row("Idle worker: private memory", "idle/worker:memory", &[]).isolated(&[AtMost(5e6)]),
];
