//! What the command that fired an event trigger does.

use pgrx::pg_sys::{self, AlterTableType as Step, ObjectType as Object};

use super::call::Call;
use crate::pg::encoding::string_at;
use crate::pg::nodes::{Node, cells, downcast, items};

/// A command after which a pattern over `schema.table.column` may no longer hide what it did.
pub enum Renaming {
    /// Each of these has the new name last.
    Schema(u32, String),
    Table(u32, String),
    /// A table moves to another schema.
    Move(u32, String),
    /// An extension moves to another schema, with its tables.
    MoveExtension(u32, String),
    Column(u32, String, String),
    /// An attribute of this composite type, and so a column of each table of that type.
    Attribute(u32, String, String),
    /// A column of this table gets another type, or is dropped and so may be replaced by one that has.
    Retype(u32),
    /// The same for an attribute of this composite type.
    RetypeAttribute(u32),
    /// These tables are dropped, and so may be replaced.
    Drop(Vec<u32>),
    /// The table leaves its parent.
    Detach(u32),
}

/// A node of the running command's parse tree, so that all it points to is live.
struct Parsed<'a, T>(&'a T);

impl Call {
    /// The table that the command has made a partition or a child. It reads no catalog for other commands.
    pub fn new_partition(&self) -> Option<u32> {
        if let Some(Parsed(create)) = self.command::<pg_sys::CreateStmt>() {
            // SAFETY: the name is a part of the command.
            return if create.inhRelations.is_null() { None } else { unsafe { find(create.relation) } };
        }
        let alter = self.command::<pg_sys::AlterTableStmt>()?;
        match alter.step(Step::AT_AttachPartition) {
            Some(attach) => attach.partition(),
            None => alter.step(Step::AT_AddInherit).and_then(|_| alter.table()),
        }
    }

    /// What the command is about to rename. It reads no catalog for other commands.
    pub fn renaming(&self) -> Option<Renaming> {
        if let Some(rename) = self.command::<pg_sys::RenameStmt>() {
            return rename.renaming();
        }
        if let Some(moved) = self.command::<pg_sys::AlterObjectSchemaStmt>() {
            return moved.renaming();
        }
        if let Some(drop) = self.command::<pg_sys::DropStmt>() {
            return drop.tables().map(Renaming::Drop);
        }
        let alter = self.command::<pg_sys::AlterTableStmt>()?;
        if let Some(detach) = alter.step(Step::AT_DetachPartition) {
            detach.partition().map(Renaming::Detach)
        } else if alter.step(Step::AT_DropInherit).is_some() {
            alter.table().map(Renaming::Detach)
        } else {
            alter.step(Step::AT_AlterColumnType).or_else(|| alter.step(Step::AT_DropColumn))?;
            let is_type = alter.0.objtype == Object::OBJECT_TYPE;
            alter.table().map(if is_type { Renaming::RetypeAttribute } else { Renaming::Retype })
        }
    }

    fn command<T: Node>(&self) -> Option<Parsed<'_, T>> {
        let trigger: &pg_sys::EventTriggerData = self.context()?;
        // SAFETY: the parse tree is null or a node, and outlives the call.
        unsafe { downcast(trigger.parsetree) }.map(Parsed)
    }
}

impl Parsed<'_, pg_sys::RenameStmt> {
    fn renaming(&self) -> Option<Renaming> {
        // SAFETY: both are null or C strings.
        let (old, new) = unsafe { (string_at(self.0.subname), string_at(self.0.newname)) };
        // SAFETY: the name is a part of the command.
        let relation = || unsafe { find(self.0.relation) };
        // SAFETY: it is asked only of the rename of a schema, which has the old name.
        let schema = || unsafe { pg_sys::get_namespace_oid(self.0.subname, true) };
        Some(match self.0.renameType {
            Object::OBJECT_SCHEMA => Renaming::Schema(schema().into(), new),
            Object::OBJECT_COLUMN => Renaming::Column(relation()?, old, new),
            Object::OBJECT_ATTRIBUTE => Renaming::Attribute(relation()?, old, new),
            Object::OBJECT_TABCONSTRAINT => return None,
            _ => Renaming::Table(relation()?, new),
        })
    }
}

impl Parsed<'_, pg_sys::AlterObjectSchemaStmt> {
    fn renaming(&self) -> Option<Renaming> {
        // SAFETY: it is a C string.
        let schema = unsafe { string_at(self.0.newschema) };
        if self.0.objectType != Object::OBJECT_EXTENSION {
            // SAFETY: the name is null or a part of the command.
            return Some(Renaming::Move(unsafe { find(self.0.relation) }?, schema));
        }
        // SAFETY: an extension is named by a string node, and a list of one such node gives its text.
        let name =
            unsafe { pg_sys::NameListToString(pg_sys::lappend(std::ptr::null_mut(), self.0.object.cast())) };
        // SAFETY: it takes a C string, and gives no oid where there is no such extension.
        Some(Renaming::MoveExtension(unsafe { pg_sys::get_extension_oid(name, true) }.into(), schema))
    }
}

impl Parsed<'_, pg_sys::DropStmt> {
    /// Those that exist. `None` if it drops something else.
    fn tables(&self) -> Option<Vec<u32>> {
        // SAFETY: the list is a part of the command.
        let names = (self.0.removeType == Object::OBJECT_TABLE).then(|| unsafe { cells(self.0.objects) })?;
        // SAFETY: each table is named by a list of strings.
        let table = |name: &pg_sys::ListCell| unsafe {
            find(pg_sys::makeRangeVarFromNameList(name.ptr_value.cast()))
        };
        Some(names.iter().filter_map(table).collect())
    }
}

impl<'a> Parsed<'a, pg_sys::AlterTableStmt> {
    fn table(&self) -> Option<u32> {
        // SAFETY: the name is a part of the command.
        unsafe { find(self.0.relation) }
    }

    fn step(&self, kind: Step::Type) -> Option<Parsed<'a, pg_sys::AlterTableCmd>> {
        // SAFETY: the list is a part of the command.
        unsafe { items::<pg_sys::AlterTableCmd>(self.0.cmds) }
            .into_iter()
            .find(|step| step.subtype == kind)
            .map(Parsed)
    }
}

impl Parsed<'_, pg_sys::AlterTableCmd> {
    fn partition(&self) -> Option<u32> {
        // SAFETY: the definition and its name are parts of the command.
        unsafe { find(downcast::<pg_sys::PartitionCmd>(self.0.def)?.name) }
    }
}

/// The relation that a command names. It takes no lock.
///
/// # Safety
/// `name` must be null or live.
unsafe fn find(name: *mut pg_sys::RangeVar) -> Option<u32> {
    let (lock, flags) = (pg_sys::NoLock as i32, pg_sys::RVROption::RVR_MISSING_OK);
    // SAFETY: the caller's promise.
    let oid =
        unsafe { pg_sys::RangeVarGetRelidExtended(name.as_ref()?, lock, flags, None, std::ptr::null_mut()) };
    Some(oid.to_u32()).filter(|&oid| oid != 0)
}
