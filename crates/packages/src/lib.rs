//! Builds rpi plugins with Cargo and keeps the package store shared with rpi.
//!
//! ```no_run
//! use rpi_ext_packages::Cargo;
//!
//! let cargo = Cargo::new().release(true).target_dir("work/target");
//! let source = cargo.fetch(&"rpi-todo@0.3.1".parse()?, "work/sources")?;
//! let library = cargo.build(&cargo.locate(source, None)?)?;
//! # Ok::<(), rpi_ext_packages::Error>(())
//! ```

#![forbid(unsafe_code)]

mod cargo;
mod error;
mod git;
mod install;
mod kit;
mod scaffold;
mod source;
mod spec;
mod store;
mod watch;

pub use cargo::{Cargo, PluginCrate};
pub use error::{Error, Result};
pub use install::{Fetched, Install, Outcome};
pub use kit::{Kit, KitError, KitVersion};
pub use rpi_ext_config::{Grant, Sandbox};
pub use scaffold::{Example, scaffold, scaffold_with, unsafe_workflows, upgrade_workflow};
pub use source::Source;
pub use spec::CrateSpec;
pub use store::{Finding, Package, Removal, Store};
pub use watch::{Rebuilder, Stopper};
