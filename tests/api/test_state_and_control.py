"""Variables, branches and loops, as a session's caller sees them."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import gpusess as tf


def test_an_unordered_read_sees_the_old_or_the_new_value(sess, variable):
    v = variable(0)
    sess.run(v.initializer)
    assert sess.run([v.read_value(), v.assign_add(1)])[0] in (0, 1)


def test_a_read_ordered_before_a_write_is_a_snapshot(sess, variable):
    v = variable(0)
    before = v.read_value()
    with tf.control_dependencies([before]):
        after = v.assign_add(1)
    sess.run(v.initializer)
    assert sess.run([before, after]) == [0, 1]


def test_variables_and_tables_must_be_initialized(sess, variable):
    table = tf.raw_ops.HashTableV2(key_dtype=tf.int64, value_dtype=tf.int64)
    key = tf.constant(1, tf.int64)
    found = tf.raw_ops.LookupTableFindV2(table_handle=table, keys=key, default_value=key)
    for fetch in (variable(1), found):
        with pytest.raises(tf.errors.FailedPreconditionError):
            sess.run(fetch)


def test_assigning_another_shape(sess):
    v, x = tf.Variable([1.0, 2.0], use_resource=False), tf.placeholder(tf.float32)
    sess.run(v.initializer)
    with pytest.raises(ValueError):
        v.assign([1.0])
    with pytest.raises(tf.errors.InvalidArgumentError):
        sess.run(v.assign(x), {x: [1]})
    assert sess.run(tf.assign(v, x, validate_shape=False), {x: [1]}).tolist() == [1]


def test_each_session_has_its_own_values(sess, variable):
    v = variable(1)
    sess.run(v.initializer)
    with tf.Session() as other:
        v.load(7)
        assert (sess.run(v), other.run(v)) == (1, 7)


def test_a_failed_run_keeps_its_assignments(sess, variable):
    v = variable(0)
    sess.run(v.initializer)
    with pytest.raises(tf.errors.InvalidArgumentError, match="too large"):
        sess.run(tf.Assert(v.assign_add(1) < 0, ["too large"]))
    assert sess.run(v) == 1


def test_concurrent_updates_are_atomic(sess, variable):
    v = variable(0)
    increment = v.assign_add(1)
    sess.run(v.initializer)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: sess.run(increment.op), range(1200)))
    assert sess.run(v) == 1200


def test_a_variable_initialized_from_another(sess, variable):
    first = variable(2.0)
    second = variable(first.initialized_value() * 3)
    sess.run(tf.global_variables_initializer())
    assert sess.run([first, second]) == [2, 6]


def test_a_function_runs_its_effects_and_needs_all_its_arguments(tensorflow):
    with tensorflow.Graph().as_default() as theirs:
        v = tensorflow.Variable(1.0)
        x, y = (tensorflow.placeholder(tensorflow.float32) for _ in "xy")

        @tensorflow.function(autograph=False)
        def function(x, y):
            v.assign(v * 2)
            v.assign_add(1.0)
            return -x, -y

        negated, _ = function(x, y)
    with tf.Session(graph=theirs) as sess:
        sess.run(v.initializer)
        assert (sess.run(negated, {x: 1, y: 1}), sess.run(v)) == (-1, 3)
        with pytest.raises(tf.errors.InvalidArgumentError, match="must feed"):
            sess.run(negated, {x: 1})


def test_dead_tensors(sess):
    dead, alive = tf.raw_ops.Switch(data=3, pred=True)
    assert sess.run([alive, tf.identity(dead).op]) == [3, None]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"Retval\[0\] does not have value"):
        sess.run(dead)
    value, index = sess.run(tf.raw_ops.Merge(inputs=[dead, alive]))
    assert (value, index, index.dtype) == (3, 1, "int32")


def test_the_inside_of_a_branch_or_loop_is_out_of_reach(sess, graph):
    inside = []

    def remember(x):
        inside.append(tf.add(x, 1))
        return inside[-1]

    tf.cond(tf.constant(True), lambda: remember(1), lambda: 0)
    tf.while_loop(lambda i: i < 3, remember, [0])
    for tensor in inside:
        for use in (sess.run, tf.identity):
            with pytest.raises(tf.errors.InaccessibleTensorError):
                use(tensor)
    with tf.Session(graph=tf.Graph()) as other:
        tf.import_graph_def(graph.as_graph_def(), name="")
        with pytest.raises(tf.errors.InvalidArgumentError, match="in a loop"):
            other.run(inside[1].name)


def test_only_what_a_branch_adds_is_conditional(sess, variable):
    outside, within = variable(0), variable(0)
    early = outside.assign_add(1)
    result = tf.cond(tf.constant(False), lambda: early + within.assign_add(1), lambda: -1)
    sess.run(tf.global_variables_initializer())
    assert (sess.run(result), sess.run([outside, within])) == (-1, [1, 0])


def test_a_loop_body_runs_once_for_each_iteration(sess, variable):
    once, each = variable(0), variable(0)
    first, one = once.assign_add(1), tf.constant(1)

    def body(i):
        with tf.control_dependencies([first, each.assign_add(one)]):
            return i + 1

    loop = tf.while_loop(lambda i: i < 4, body, [0])
    sess.run(tf.global_variables_initializer())
    assert (sess.run(loop), sess.run([once, each])) == (4, [1, 4])


def test_control_flow_is_checked_while_building():
    with pytest.raises(ValueError, match="1 and 2"):
        tf.cond(tf.constant(True), lambda: 1, lambda: (1, 2))
    with pytest.raises(TypeError):
        tf.cond(tf.constant(1), lambda: 1, lambda: 2)
    with pytest.raises(ValueError, match="shape_invariants"):
        tf.while_loop(lambda x: True, lambda x: tf.concat([x, x], 0), [tf.ones([1])])


def test_a_graph_can_be_imported_into_a_loop(sess):
    with tf.Graph().as_default() as doubling:
        tf.multiply(tf.placeholder(tf.int32, name="x"), 2, name="y")

    def body(x):
        return tf.import_graph_def(doubling.as_graph_def(), {"x": x}, ["y:0"])

    assert sess.run(tf.while_loop(lambda x: x < 20, body, [1])) == 32


def test_initializers_of_each_collection(sess):
    keys = tf.GraphKeys
    kinds = {
        keys.LOCAL_VARIABLES: (tf.local_variables, tf.local_variables_initializer),
        keys.MODEL_VARIABLES: (tf.model_variables, tf.model_variables_initializer),
        keys.METRIC_VARIABLES: (tf.metric_variables, tf.metric_variables_initializer),
        keys.TRAINABLE_VARIABLES: (tf.trainable_variables, tf.trainable_variables_initializer),
        keys.GLOBAL_VARIABLES: (tf.global_variables, tf.global_variables_initializer),
    }
    variables = [tf.Variable(0, False, [key], name=key) for key in kinds]
    report = tf.report_uninitialized_variables(variables)
    for index, (view, initializer) in enumerate(kinds.values()):
        assert view() == [variables[index]]
        sess.run(initializer())
        assert sess.run(report).tolist() == [key.encode() for key in kinds][index + 1 :]


def test_registered_resources(sess):
    shared, local = (tf.Variable(0, collections=[], name=name) for name in ("shared", "local"))
    for v in (shared, local):
        tf.register_resource(v.handle, v.initializer, v.is_initialized(), is_shared=v is shared)
    report = tf.report_uninitialized_resources()
    sess.run(tf.initialize_resources(tf.shared_resources()))
    assert sess.run(report).tolist() == [b"local:0"]
    sess.run(tf.initialize_resources(tf.local_resources()))
    assert sess.run(report).tolist() == []
