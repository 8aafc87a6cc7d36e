from phevec.modeling.serving.scoring import spread


def test_a_few_histories_are_still_shared_among_the_tasks(spark):
    grouped = spark.range(1000).selectExpr("id % 100 AS person_id").groupBy("person_id").count()
    tasks = spread(grouped).selectExpr("spark_partition_id()").collect()
    assert len(set(tasks)) == int(spark.conf.get("spark.sql.shuffle.partitions")) > 1
