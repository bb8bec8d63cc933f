//! The benchmarks, through the `bench` plugin. Run them with `cargo xtask bench`.
//!
//! They also build against the published host, so they use only the API that both hosts have.

mod events;
mod fixture;
mod idle;
mod load;
mod providers;
mod tools;

use std::time::Duration;

use criterion::{Criterion, SamplingMode};

type Group<'a> = criterion::BenchmarkGroup<'a, criterion::measurement::WallTime>;
type Benchmarks = fn(&mut Group<'_>, &fixture::Fixture);

fn main() {
    #[cfg(feature = "worker")]
    rpi_extensions::serve_if_worker();

    // What must be measured in a fresh process, or is not a time, is outside criterion.
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        [load::ONCE, how, folder] => return load::once(how, folder.as_ref()),
        [name, ..] if name.starts_with("idle/") => return idle::measure(name),
        _ => {}
    }

    let fixture = fixture::Fixture::new();
    let mut criterion = Criterion::default()
        .sample_size(10)
        .nresamples(2000)
        .warm_up_time(Duration::from_millis(150))
        .measurement_time(Duration::from_millis(500))
        .configure_from_args();
    let groups: [(_, Benchmarks); 4] = [
        ("tool", tools::benchmarks),
        ("emit", events::benchmarks),
        ("stream", providers::benchmarks),
        ("load", load::benchmarks),
    ];
    for (name, benchmarks) in groups {
        let mut group = criterion.benchmark_group(name);
        benchmarks(group.sampling_mode(SamplingMode::Flat), &fixture);
    }
}
