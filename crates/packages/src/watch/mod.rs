//! Building a plugin whenever its sources change.
//!
//! The system's events only say when to look. What counts is whether the files differ from those
//! of the last build, which holds however an editor saves them.

mod inputs;

use std::collections::BTreeSet;
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant, SystemTime};

use notify::{ErrorKind, Event, RecommendedWatcher, RecursiveMode, Watcher};

use inputs::Inputs;

use crate::stamp::Stamp;
use crate::{Cargo, Error, PluginCrate, Result};

/// A burst of saves is over after this long without one.
const QUIET: Duration = Duration::from_millis(60);
/// A file that is written all the time, such as a log, delays a build no longer than this.
const LONGEST_BURST: Duration = Duration::from_secs(1);

enum Wake {
    Look,
    Stop,
}

/// Builds one plugin again and again. It follows path dependencies and ignores target folders.
///
/// ```no_run
/// # use rpi_ext_packages::{Cargo, Rebuilder};
/// let plugin = Cargo::new().locate(".", None)?;
/// let mut rebuilder = Rebuilder::new(Cargo::new(), plugin)?;
/// loop {
///     println!("{:?}", rebuilder.build());
///     if !rebuilder.wait()? {
///         break;
///     }
/// }
/// # Ok::<(), rpi_ext_packages::Error>(())
/// ```
pub struct Rebuilder {
    cargo: Cargo,
    plugin: PluginCrate,
    is_located: bool,
    crates: BTreeSet<PathBuf>,
    listed: Vec<PathBuf>,
    built_from: Inputs,
    library: Option<Stamp>,
    watcher: RecommendedWatcher,
    wakes: Receiver<Wake>,
    stopper: Stopper,
}

/// Ends [`Rebuilder::wait`] from another thread.
#[derive(Debug, Clone)]
pub struct Stopper(Sender<Wake>);

impl Stopper {
    /// Makes the present wait, or else the next, return `false`.
    pub fn stop(&self) {
        let _ = self.0.send(Wake::Stop);
    }
}

impl Rebuilder {
    /// Builds nothing yet.
    ///
    /// # Errors
    /// If the system refuses another watcher.
    pub fn new(cargo: Cargo, plugin: PluginCrate) -> Result<Self> {
        let (sender, wakes) = mpsc::channel();
        let stopper = Stopper(sender.clone());
        let watcher = notify::recommended_watcher(move |event: notify::Result<Event>| {
            if !event.is_ok_and(|event| event.kind.is_access()) {
                let _ = sender.send(Wake::Look);
            }
        });
        Ok(Self {
            crates: BTreeSet::from([plugin.folder.clone()]),
            cargo,
            plugin,
            is_located: false,
            listed: Vec::new(),
            built_from: Inputs::default(),
            library: None,
            watcher: watcher.map_err(|error| Error::Watch(error.to_string()))?,
            wakes,
            stopper,
        })
    }

    /// A handle that ends the waiting.
    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// Builds now. Returns the library, or `None` if it is the same as after the build before.
    ///
    /// # Errors
    /// If the build fails. The next [`wait`](Self::wait) lasts until there is a reason to retry.
    pub fn build(&mut self) -> Result<Option<PathBuf>> {
        let now = self.inputs();
        self.is_located &= now.manifests().eq(self.built_from.manifests());
        self.built_from = now;
        if !self.is_located {
            self.plugin = self.cargo.locate(&self.plugin.folder, None)?;
            self.crates = self.cargo.local_crates(&self.plugin);
            self.is_located = true;
            self.built_from = self.inputs();
        }

        let started = SystemTime::now();
        let built = self.cargo.build(&self.plugin);
        // Cargo writes this one itself.
        self.built_from.add_file(&self.lock_file());
        let library = built?;
        self.learn(inputs::listed_for(&library), started);
        let stamp = Stamp::of(&library);
        Ok((mem::replace(&mut self.library, stamp) != stamp).then_some(library))
    }

    /// Blocks until the sources differ from those of the last build. `false` if it was stopped.
    ///
    /// # Errors
    /// If the system refuses to watch a folder.
    pub fn wait(&mut self) -> Result<bool> {
        loop {
            if !self.settle() {
                return Ok(false);
            }
            // Watch before comparing, so that no change falls between the two.
            let watched = self.inputs().folders;
            watched.iter().try_for_each(|folder| self.watch(folder))?;
            let now = self.inputs();
            if now.files != self.built_from.files {
                return Ok(true);
            }
            if now.folders == watched && !matches!(self.wakes.recv(), Ok(Wake::Look)) {
                return Ok(false);
            }
        }
    }

    /// Lets a burst of events pass. `false` if it was stopped.
    fn settle(&self) -> bool {
        let deadline = Instant::now() + LONGEST_BURST;
        loop {
            match self.wakes.recv_timeout(QUIET) {
                Ok(Wake::Stop) => return false,
                Ok(Wake::Look) if Instant::now() < deadline => {}
                _ => return true,
            }
        }
    }

    /// Each folder by itself: a recursive watch would take in all of `target`.
    fn watch(&mut self, folder: &Path) -> Result<()> {
        match self.watcher.watch(folder, RecursiveMode::NonRecursive) {
            Err(error) if matches!(error.kind, ErrorKind::MaxFilesWatch) => {
                Err(Error::Watch(error.to_string()))
            }
            // A folder that is gone or forbidden has nothing for the build either.
            _ => Ok(()),
        }
    }

    /// Files that only the build has told us of count as built, unless saved since it started.
    fn learn(&mut self, listed: Vec<PathBuf>, started: SystemTime) {
        self.listed = listed;
        let now = self.inputs().files;
        let built_from = &mut self.built_from.files;
        built_from.retain(|file, _| now.contains_key(file) || !file.exists());
        for file in &self.listed {
            if let Some(stamp) = now.get(file).filter(|stamp| !stamp.is_since(started)) {
                built_from.entry(file.clone()).or_insert(*stamp);
            }
        }
    }

    fn inputs(&self) -> Inputs {
        let mut inputs = Inputs::default();
        self.crates.iter().for_each(|root| inputs.add_crate(root));
        self.listed.iter().for_each(|file| inputs.add_file(file));
        inputs.add_file(&self.plugin.workspace.join("Cargo.toml"));
        inputs.add_file(&self.lock_file());
        inputs
    }

    fn lock_file(&self) -> PathBuf {
        self.plugin.workspace.join("Cargo.lock")
    }
}
