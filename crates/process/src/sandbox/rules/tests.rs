//! Properties of the rules, over small trees in which names often meet.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

const NAMES: [&str; 7] = ["a", "b", "A", ".env", "a.tmp", "aXXXXXX", "a.rs"];
const KINDS: [Kind; 4] = [Kind::File, Kind::Folder, Kind::Link, Kind::Special];

fn any_path(depth: std::ops::Range<usize>) -> impl Strategy<Value = PathBuf> {
    let name = prop_oneof![select(&NAMES[..2]), select(&NAMES[..])];
    prop::collection::vec(name, depth)
        .prop_map(|names| Path::new("/p").join(names.join("/")).components().collect())
}

/// One or two layers of `write:` grants, and some paths that all of them leave out.
fn any_rules() -> impl Strategy<Value = Rules> {
    let layer = prop::collection::vec(any_path(0..3), 1..4);
    let layers = prop::collection::vec(layer, 1..3);
    let excluded = prop::collection::vec(any_path(1..4), 0..3);
    (layers, excluded, any_path(0..3)).prop_map(|(layers, excluded, sealed)| {
        let rule = |path| PathRule {
            path,
            access: Access::Write,
            excluded: excluded.clone(),
            is_one_file: false,
        };
        let layer = |paths: Vec<PathBuf>| paths.into_iter().map(rule).collect();
        Rules {
            layers: layers.into_iter().map(layer).collect(),
            excluded,
            sealed: vec![sealed],
            ..Rules::default()
        }
    })
}

/// Whether `path` is `folder` or lies in it, on a file system that ignores case.
fn is_in(path: &Path, folder: &Path) -> bool {
    let lower = |path: &Path| PathBuf::from(path.to_str().unwrap().to_lowercase());
    lower(path).starts_with(lower(folder))
}

/// What the manual promises, in other words than the rules use.
fn is_granted(rules: &Rules, path: &Path) -> bool {
    let names = |rule: &PathRule| match path.ends_with(".env") {
        true => path == rule.path,
        false => path.starts_with(&rule.path),
    };
    rules.layers.iter().all(|layer| layer.iter().any(names))
        && !rules.excluded.iter().any(|outer| is_in(path, outer))
}

fn touches_excluded(rules: &Rules, path: &Path) -> bool {
    (rules.excluded.iter()).any(|other| is_in(path, other) || is_in(other, path))
}

fn grants(rules: &Rules) -> impl Iterator<Item = &Path> {
    rules.layers.iter().flatten().map(|rule| &*rule.path)
}

fn respects_seal(rules: &Rules, path: &Path, kind: Kind) -> bool {
    path.parent() != Some(&rules.sealed[0])
        || (kind == Kind::Folder && grants(rules).any(|it| it == path))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_path_is_written_exactly_if_every_layer_grants_it(rules in any_rules(), path in any_path(1..4)) {
        prop_assert_eq!(rules.allows(rules.spot(&path), Access::Write), is_granted(&rules, &path));
    }

    #[test]
    fn a_new_name_is_granted_or_serves_a_grant(rules in any_rules(), path in any_path(1..4), kind in select(&KINDS[..])) {
        let mut held = grants(&rules).filter(|it| is_granted(&rules, it));
        match rules.creation(rules.spot(&path), kind, |_| None) {
            None => return Ok(()),
            Some(Creation::Granted) => prop_assert!(is_granted(&rules, &path)),
            Some(Creation::Leading) => {
                prop_assert!(kind == Kind::Folder && held.any(|it| it.starts_with(&path)));
                return Ok(());
            }
            Some(Creation::Temporary) => {
                let is_like_a = |it: &Path| it.file_stem().is_some_and(|stem| stem == "a");
                let name = if kind == Kind::File { "a.tmp" } else { "aXXXXXX" };
                prop_assert!(path.ends_with(name) && held.any(|it| it.parent() == path.parent() && is_like_a(it)));
                prop_assert!(!rules.excluded.iter().any(|inner| is_in(inner, &path)));
            }
        }
        prop_assert!(respects_seal(&rules, &path, kind));
        prop_assert!(kind == Kind::Folder || !touches_excluded(&rules, &path));
        prop_assert!(kind != Kind::Link || !grants(&rules).any(|it| is_in(it, &path)));
    }

    #[test]
    fn a_move_neither_uncovers_nor_replaces_what_is_left_out(
        rules in any_rules(), from in any_path(1..3), to in any_path(1..3), kind in select(&KINDS[..]),
    ) {
        if rules.movement(rules.spot(&from), rules.spot(&to), kind) == Move::Allowed {
            for end in [&from, &to] {
                prop_assert!(is_granted(&rules, end) && !touches_excluded(&rules, end));
            }
            prop_assert!(respects_seal(&rules, &to, kind));
            let is_delicate = kind == Kind::Folder || grants(&rules).any(|it| is_in(it, &to));
            prop_assert!(!is_delicate || from.parent() == to.parent());
        }
    }

    #[test]
    fn attributes_change_only_on_what_is_granted_whole(rules in any_rules(), path in any_path(0..3), kind in select(&KINDS[..])) {
        let is_whole = is_granted(&rules, &path) && !touches_excluded(&rules, &path);
        prop_assert_eq!(rules.allows_attributes(rules.spot(&path), kind), is_whole && kind != Kind::Special);
    }
}
