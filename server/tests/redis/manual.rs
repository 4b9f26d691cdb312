//! The manual says what the code does.

use trilease_keyspace::{COMMANDS, Command, Kind};

#[test]
fn the_manuals_table_lists_exactly_the_commands_in_the_code() {
    let mut table = String::from("| family | runs | commands |\n| --- | --- | --- |\n");
    for family in COMMANDS.chunk_by(|a, b| a.group == b.group) {
        for place in ["local read", "through the log", "in the connection"] {
            let runs = |command: &&Command| match command.kind() {
                Kind::Read => place == "local read",
                Kind::Write => place == "through the log",
                Kind::Local(_) => place == "in the connection",
            };
            let names: Vec<_> = family
                .iter()
                .filter(runs)
                .map(|command| format!("`{}`", command.name.to_uppercase()))
                .collect();
            if !names.is_empty() {
                table += &format!("| {} | {place} | {} |\n", family[0].group, names.join(" "));
            }
        }
    }
    let manual =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/redis.md")).unwrap();
    assert!(
        manual.replace("\r\n", "\n").contains(&format!("\n{table}\n")),
        "docs/redis.md should have:\n{table}"
    );
}
