//! The first half of an install: choosing a build, and getting its source.

use std::cmp::Ordering;
use std::env;
use std::path::{Path, PathBuf};

use rpi_ext_base::file::ScratchDir;
use semver::Version;

use crate::cargo::confined;
use crate::error::At;
use crate::source::{git_record, repository, without_credentials};
use crate::{
    Cargo, CrateSpec, Error, Fetched, Member, Package, Result, Source, Store, checksum, git,
};

/// The result of an install that did not fail.
#[derive(Debug)]
pub enum Outcome {
    /// The library and its record are in the store.
    Installed {
        /// The new record.
        package: Package,
        /// The record before.
        replaced: Option<Package>,
    },
    /// This version was there already, and was left alone.
    AlreadyInstalled(Package),
}

/// What the source of an installed package offers now.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Available {
    /// The version that an update would install, with its commit if it is from git.
    pub newer: Option<(Version, Option<String>)>,
    /// Whether the registry has withdrawn the installed release.
    pub is_yanked: bool,
}

/// Builds a plugin and puts it in the store.
#[derive(Debug, Clone)]
pub struct Install {
    pub(crate) source: Source,
    pub(crate) cargo: Cargo,
    pub(crate) force: bool,
    pub(crate) is_confined: bool,
    pub(crate) goal: Goal,
}

/// Which build an install wants of its source.
#[derive(Debug, Clone)]
pub(crate) enum Goal {
    Newest,
    /// One that is newer than this record's.
    Update(Package),
    Exactly(Box<Member>),
}

impl Install {
    /// An install from `source`, which builds with `cargo`.
    pub fn new(source: Source, cargo: Cargo) -> Self {
        Self {
            source,
            cargo,
            force: false,
            is_confined: false,
            goal: Goal::Newest,
        }
    }

    /// An update of `installed` from where it came. Besides a higher version, it takes a new
    /// commit from git, and from a folder any build that differs from the installed one.
    ///
    /// # Errors
    /// As for [`Source::of`].
    pub fn update(installed: &Package, cargo: Cargo) -> Result<Self> {
        Ok(Self {
            goal: Goal::Update(installed.clone()),
            ..Self::new(Source::of(installed)?, cargo)
        })
    }

    /// An install of the crate `name` as `member` describes it, over any version or pin. A source
    /// with other contents is refused.
    ///
    /// # Errors
    /// If `name` is no crate's name, or the store's records cannot be read.
    pub fn exactly(name: &str, member: &Member, store: &Store, cargo: Cargo) -> Result<Self> {
        let mut source = member.source(name)?;
        // A set has no credentials, but the record of the same repository may.
        let known = store.find(name)?.and_then(|it| Source::of(&it).ok());
        if let (Source::Git { url, .. }, Some(Source::Git { url: known, .. })) =
            (&mut source, known)
            && repository(url) == repository(&known)
        {
            *url = known;
        }
        Ok(Self {
            goal: Goal::Exactly(Box::new(member.clone())),
            ..Self::new(source, cargo)
        })
    }

    /// Allows a reinstall, a downgrade, and replacing a file that no package owns.
    #[must_use]
    pub fn force(mut self, force: bool) -> Self {
        self.force = force;
        self
    }

    /// Builds in the sandbox: with no network, reading only the toolchain and the sources, and
    /// writing only a new build folder. The crate's own Cargo settings and toolchain file are ignored.
    #[must_use]
    pub fn confined(mut self, is_confined: bool) -> Self {
        self.is_confined = is_confined;
        self
    }

    /// Installs the library if `verify`, which should load it, has no objection.
    ///
    /// # Errors
    /// If it cannot be fetched, built, loaded or stored. What was installed then stays.
    pub fn run(
        self,
        store: &Store,
        verify: impl FnOnce(&Path) -> Result<(), String>,
    ) -> Result<Outcome> {
        store.check_usable()?;
        self.fetch()?.install(store, verify)
    }

    /// The file name of the library, if the source is a folder whose manifest can be read.
    ///
    /// The crate's own Cargo settings are ignored, so this can precede the choice of
    /// [`confined`](Self::confined).
    pub fn local_library(&self) -> Option<PathBuf> {
        let Source::Path { folder, package } = &self.source else {
            return None;
        };
        let cargo = self.cargo.clone().with_user_settings();
        let plugin = cargo.locate(folder, package.as_deref()).ok()?;
        Some(plugin.library_name().into())
    }

    /// The first half of [`run`](Self::run): gets the source and reads its manifest.
    ///
    /// # Errors
    /// If the source cannot be fetched, holds no such plugin, or is not the exact one that is wanted.
    pub fn fetch(mut self) -> Result<Fetched> {
        if self.is_confined {
            confined::check_support()?;
        }
        // A crate's own settings can name programs for Cargo to run.
        let careful = self.cargo.clone().with_user_settings();
        if self.is_confined || !matches!(self.source, Source::Path { .. }) {
            self.cargo = careful.clone();
        }
        let exact = match &self.goal {
            Goal::Exactly(member) => Some(member),
            _ => None,
        };
        let (plugin, source, checksum, download) = match &self.source {
            Source::Registry(spec) => {
                let download = scratch()?;
                let copy = careful.fetch_plugin(spec, download.path())?;
                let plugin = careful.locate(copy.folder, None)?;
                (plugin, copy.source, Some(copy.checksum), Some(download))
            }
            Source::Git { url, rev, package } => {
                let (download, url) = (scratch()?, git::absolute_url(url));
                let wanted = exact.and_then(|member| member.commit()).or(rev.as_deref());
                let commit = careful.git().check_out(&url, wanted, download.path())?;
                let shown = without_credentials(&url);
                let plugin =
                    careful.locate_in_repository(download.path(), &shown, package.as_deref())?;
                let source = git_record(&url, rev.as_deref(), &commit);
                (plugin, Some(source), None, Some(download))
            }
            Source::Path { folder, package } => {
                // The user has not yet agreed to what a set names.
                let cargo = if exact.is_some() {
                    &careful
                } else {
                    &self.cargo
                };
                let plugin = cargo.locate(folder, package.as_deref())?;
                let is_source =
                    |name: &str| name == "Cargo.toml" || name == "src" || name.ends_with(".rs");
                let checksum = checksum::of_tree(&plugin.folder, is_source)?;
                let source = plugin.folder.display().to_string();
                (plugin, Some(source), Some(checksum), None)
            }
        };
        let fetched = Fetched {
            install: self.clone(),
            plugin,
            source,
            checksum,
            download,
            old_grants: None,
        };
        exact
            .map(|member| check_exact(&fetched, member))
            .transpose()?;
        Ok(fetched)
    }

    /// What an [update](Self::update) would find. Nothing is built.
    ///
    /// # Errors
    /// If the source cannot be reached, or no longer has the plugin.
    pub fn available(&self) -> Result<Available> {
        match (&self.goal, &self.source) {
            (Goal::Update(installed), Source::Registry(spec)) => self.in_registry(installed, spec),
            (Goal::Update(installed), _) => {
                let fetched = self.clone().fetch()?;
                let newer = (
                    fetched.plugin.version.clone(),
                    fetched.commit().map(Into::into),
                );
                Ok(Available {
                    newer: fetched.is_newer_than(installed).then_some(newer),
                    is_yanked: false,
                })
            }
            _ => Ok(Available::default()),
        }
    }

    fn in_registry(&self, installed: &Package, spec: &CrateSpec) -> Result<Available> {
        let (cargo, scratch) = (self.cargo.clone().with_user_settings(), scratch()?);
        let look_up = |spec: &CrateSpec| cargo.look_up(spec, scratch.path()).map(|it| it.version);
        let newest = match look_up(spec) {
            Ok(newest) if installed.compare(&newest) != Some(Ordering::Less) => {
                return Ok(Available::default());
            }
            Err(error @ Error::Stopped) => return Err(error),
            newest => newest,
        };
        let exact = CrateSpec::new(&installed.name, Some(&installed.version))
            .and_then(|exact| look_up(&exact.in_registry(spec.registry.clone())));
        let is_yanked = matches!(exact, Err(Error::Yanked(_)));
        let newer = match newest {
            Err(_) if is_yanked => None,
            newest => Some((newest?, None)),
        };
        Ok(Available { newer, is_yanked })
    }
}

fn check_exact(fetched: &Fetched, wanted: &Member) -> Result<()> {
    let versions = [&wanted.version, &fetched.plugin.version].map(Version::to_string);
    let facts = [
        ("version", Some(&*versions[0]), Some(&*versions[1])),
        ("commit", wanted.commit(), fetched.commit()),
        ("checksum", wanted.checksum.as_deref(), fetched.checksum()),
    ];
    match (facts.into_iter()).find(|(_, wanted, found)| wanted.is_some() && wanted != found) {
        Some((what, wanted, found)) => Err(Error::OtherContents {
            name: fetched.plugin.name.clone(),
            what,
            wanted: wanted.unwrap_or_default().into(),
            found: found.unwrap_or("none").into(),
        }),
        None => Ok(()),
    }
}

pub(crate) fn scratch() -> Result<ScratchDir> {
    let folder = env::temp_dir();
    ScratchDir::new_in(&folder).at("write in", &folder)
}
