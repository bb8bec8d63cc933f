//! Published plugins and the published `rpi`, unmodified, on this host. Run `cargo xtask corpus`.
#![cfg(target_os = "linux")]

/// Makes two tests of each function, which takes a [`home::Case`]: in process, and isolated.
macro_rules! on_both_backends {
    ($($test:ident),+ $(,)?) => {
        on_both_backends!(in_process false: $($test)+);
        on_both_backends!(isolated true: $($test)+);
    };
    ($backend:ident $is_isolated:literal: $($test:ident)+) => {
        mod $backend {$(
            #[test]
            #[ignore = "builds crates from the registry"]
            fn $test() {
                let path = concat!(module_path!(), "::", stringify!($test));
                super::$test(crate::home::Case { path, is_isolated: $is_isolated });
            }
        )+}
    };
}

mod embedder;
mod home;
mod terminal;

/// `cargo xtask corpus` picks tests by this word.
#[path = "."]
mod corpus {
    mod authoring;
    mod jobs;
    mod later_sdks;
    mod plugins;
    mod providers;
    mod rpi;
    mod sandbox;
    mod sessions;
    mod settings;
    mod tui;
}
