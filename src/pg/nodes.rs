//! The server's lists and tagged nodes.

use std::ffi::CStr;

use pgrx::pg_sys::{self, NodeTag};

use super::encoding::string_at;
use super::memory::slice;

/// A struct that starts with a node tag.
///
/// # Safety
/// Each node that has `TAG` must be of this type.
pub(super) unsafe trait Node {
    const TAG: NodeTag;
}

macro_rules! nodes {
    ($($node:ident: $tag:ident),*) => {$(
        // SAFETY: the server names each tag after its struct.
        unsafe impl Node for pg_sys::$node {
            const TAG: NodeTag = NodeTag::$tag;
        }
    )*};
}

nodes! {
    AlterObjectSchemaStmt: T_AlterObjectSchemaStmt, AlterTableCmd: T_AlterTableCmd, AlterTableStmt: T_AlterTableStmt,
    CallContext: T_CallContext, Const: T_Const, CreateStmt: T_CreateStmt, DefElem: T_DefElem,
    DropStmt: T_DropStmt, EventTriggerData: T_EventTriggerData, PartitionCmd: T_PartitionCmd,
    RenameStmt: T_RenameStmt, ReturnSetInfo: T_ReturnSetInfo
}

/// The node as a `T`, if that is what it is.
///
/// # Safety
/// `node` must be null, or a node that stays as it is for `'a`.
pub(super) unsafe fn downcast<'a, T: Node>(node: *mut pg_sys::Node) -> Option<&'a T> {
    // SAFETY: the caller's promise, and the trait's.
    unsafe { pgrx::is_a(node, T::TAG).then(|| &*node.cast()) }
}

/// # Safety
/// `list` must be null, or a list that stays as it is for `'a`.
pub(super) unsafe fn cells<'a>(list: *mut pg_sys::List) -> &'a [pg_sys::ListCell] {
    // SAFETY: the caller's promise.
    unsafe { list.as_ref().map_or(&[], |list| slice(list.elements, list.length as usize)) }
}

/// The nodes of type `T` in a list.
///
/// # Safety
/// `list` must be null, or a list of nodes that stays as it is for `'a`.
pub(super) unsafe fn items<'a, T: Node>(list: *mut pg_sys::List) -> Vec<&'a T> {
    // SAFETY: the caller's promise.
    unsafe { cells(list).iter().filter_map(|cell| downcast(cell.ptr_value.cast())).collect() }
}

/// # Safety
/// `list` must be null, or a live list of oids.
pub(super) unsafe fn oids(list: *mut pg_sys::List) -> Vec<u32> {
    // SAFETY: the caller's promise.
    unsafe { cells(list).iter().map(|cell| cell.oid_value.into()).collect() }
}

/// An expression as a catalog stores it. Only a catalog can give one, since the server trusts the text.
#[derive(Clone, PartialEq, Eq)]
pub struct StoredExpression(std::ffi::CString);

impl StoredExpression {
    /// # Safety
    /// `text` must be a `pg_node_tree` that the server has written.
    pub(super) unsafe fn new(text: &CStr) -> Self {
        Self(text.into())
    }

    pub(super) fn text(&self) -> std::borrow::Cow<'_, str> {
        self.0.to_string_lossy()
    }

    /// The expression's tree, in the current memory context.
    pub(super) fn parse(&self) -> *mut pg_sys::Node {
        // SAFETY: the server has written the text.
        unsafe { pg_sys::stringToNode(self.0.as_ptr()) }.cast()
    }

    /// The expression as SQL, as `pg_get_expr` prints it. One that names a column is an error.
    pub(super) fn print(&self) -> String {
        // SAFETY: it takes an expression, and returns a C string.
        unsafe { string_at(pg_sys::deparse_expression(self.parse(), std::ptr::null_mut(), false, false)) }
    }
}
