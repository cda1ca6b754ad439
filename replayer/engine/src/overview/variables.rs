//! Lists the values that a frame has names for: its variables, its registers, and its lane's place in the grid.

use super::ValueHandle;
use crate::session::{Frame, FrameHandle, LineValue, Result, Session, ValueUse};
use crate::values::{Expression, Target, Value};

/// The built-in names that give a lane's place in its grid.
const IDS: [&str; 6] = ["threadIdx", "blockIdx", "blockDim", "gridDim", "$_workitem_global_id", "$_simd_lane"];

/// One of the lists of values that a frame has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VariableGroup {
    /// The arguments, and then the local variables.
    Locals,
    /// The lane's place in its grid. A CPU thread has none.
    Ids,
    /// `$pc`, and the registers that hold a value.
    Registers,
}

/// A value under the name that an expression knows it by.
pub struct NamedValue {
    /// The name.
    pub name: String,
    /// The value.
    pub value: Value,
    /// Whether it is an argument.
    pub argument: bool,
    /// Whether a variable of an inner block hides the name.
    pub shadowed: bool,
}

impl NamedValue {
    fn new(name: String, value: Value) -> Self {
        Self { name, value, argument: false, shadowed: false }
    }

    /// A built-in name such as `threadIdx`, if it means something in a frame.
    pub fn built_in(name: &str, frame: &Frame) -> Option<Self> {
        Some(Self::new(name.to_owned(), Expression::parse(name).ok()?.evaluate(frame).ok()?))
    }
}

/// The variables in sight, innermost block first, and a lambda's captures. A kernel with none has its arguments, as `$_arg0` and so on.
pub fn locals(frame: &Frame) -> Vec<NamedValue> {
    let mut found: Vec<NamedValue> = Vec::new();
    for variable in frame.context().locals() {
        let shadowed = found.iter().any(|inner| inner.name == variable.name());
        let named = NamedValue::new(variable.name().to_owned(), variable.value(frame));
        found.push(NamedValue { argument: variable.is_parameter(), shadowed, ..named });
    }
    found.extend(frame.context().captures().iter().filter_map(|name| NamedValue::built_in(name, frame)));
    if found.is_empty() {
        let names = (0..frame.launch().arguments.len()).map(|index| format!("$_arg{index}"));
        let arguments = names.filter_map(|name| NamedValue::built_in(&name, frame));
        found.extend(arguments.map(|named| NamedValue { argument: true, ..named }));
    }
    found
}

/// `$pc`, and the registers that hold a value.
fn registers(frame: &Frame) -> Vec<NamedValue> {
    let context = frame.context();
    let all =
        context.registers().map(|each| NamedValue::new(format!("${}", each.name), Value::of_register(each, frame)));
    NamedValue::built_in("$pc", frame).into_iter().chain(all.filter(|named| named.value.absence().is_none())).collect()
}

/// What a line does with a value, as in `will load $f3 at 0x7f00`.
fn line_value_name(LineValue { role, register, done, .. }: &LineValue) -> String {
    let (verb, address) = match (*role, done) {
        (ValueUse::Uses, _) => ("uses", None),
        (ValueUse::Computes, true) => ("computed", None),
        (ValueUse::Computes, false) => ("will compute", None),
        (ValueUse::Loads(_, address), true) => ("loaded", Some(address)),
        (ValueUse::Loads(_, address), false) => ("will load", Some(address)),
        (ValueUse::Stores(_, address), true) => ("stored", Some(address)),
        (ValueUse::Stores(_, address), false) => ("will store", Some(address)),
    };
    let words = [Some(verb.to_owned()), register.clone(), address.map(|address| format!("at {address:#x}"))];
    words.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

impl Session {
    /// One list of a frame's values. A variable that an inner one hides is marked in its name, and has no expression.
    pub fn variables(&self, frame: FrameHandle, group: VariableGroup) -> Result<Vec<ValueHandle>> {
        let resolved = self.resolve(frame)?;
        let mut named = match group {
            VariableGroup::Locals => locals(&resolved),
            VariableGroup::Ids => IDS.iter().filter_map(|name| NamedValue::built_in(name, &resolved)).collect(),
            VariableGroup::Registers => registers(&resolved),
        };
        self.timeline().poll()?;
        named.sort_by_key(|named| !named.argument);
        let handle = |NamedValue { name, value, shadowed, .. }| {
            if shadowed {
                ValueHandle { name: format!("{name} (shadowed)"), expression: None, value, frame }
            } else {
                ValueHandle { expression: Some(name.clone()), name, value, frame }
            }
        };
        Ok(named.into_iter().map(handle).collect())
    }

    /// What the selected frame's line uses, loads, computes and stores, which stands in for variables in code that has
    /// none. `None` if the frame has variables. These are values of other moments, so they have no expressions.
    pub fn line_variables(&self) -> Result<Option<Vec<ValueHandle>>> {
        let selected = self.frame()?;
        if !selected.context().locals().is_empty() {
            return Ok(None);
        }
        let frame = selected.handle();
        let handle =
            |each: LineValue| ValueHandle { name: line_value_name(&each), expression: None, value: each.value, frame };
        Ok(Some(self.line_values()?.into_iter().map(handle).collect()))
    }
}
